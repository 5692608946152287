weft_add_test(engine_test SOURCES cache_test.cc engine_test.cc fake_cache.cc fake_model.cc
                                  guidance_test.cc guide_test.cc pace_test.cc scheduler_test.cc
                                  simulation_test.cc speculation_test.cc
              LIBRARIES weft_engine weft_test_data)
# These do the work of over 100,000 requests.
set_source_files_properties(fake_cache.cc fake_model.cc simulation_test.cc
                            PROPERTIES COMPILE_OPTIONS -O1)
