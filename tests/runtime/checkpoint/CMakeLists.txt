add_library(weft_scratch_folder scratch_folder.cc)
target_link_libraries(weft_scratch_folder PUBLIC weft_base)
target_compile_options(weft_scratch_folder PRIVATE -O0)

weft_add_test(checkpoint_test
  SOURCES formats_test.cc quantization_config_test.cc safetensors_test.cc
  LIBRARIES weft_checkpoint weft_scratch_folder weft_test_data)
