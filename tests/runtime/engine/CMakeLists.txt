weft_add_test(engine_test SOURCES engine_test.cc fake_model.cc guidance_test.cc pace_test.cc
                                  scheduler_test.cc simulation_test.cc speculation_test.cc
              LIBRARIES weft_engine weft_test_data)
# These two do the work of 100,000 requests.
set_source_files_properties(fake_model.cc simulation_test.cc PROPERTIES COMPILE_OPTIONS -O1)
