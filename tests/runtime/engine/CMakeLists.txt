weft_add_test(engine_test SOURCES engine_test.cc fake_model.cc scheduler_test.cc
              LIBRARIES weft_engine weft_test_data)
