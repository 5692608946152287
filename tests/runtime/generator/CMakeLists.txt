weft_add_test(generator_test SOURCES generator_test.cc invariance_test.cc
              LIBRARIES weft_generator weft_scratch_folder weft_test_support ON_DEVICES)
