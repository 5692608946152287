add_library(weft_model_runner expected.cc runner.cc)
target_link_libraries(weft_model_runner PUBLIC weft_generator weft_test_data)
target_compile_options(weft_model_runner PRIVATE -O0)

weft_add_test(model_test ON_DEVICES CHIPS 90
  SOURCES accuracy.cc adapters_test.cc families_test.cc formats_test.cc gguf_test.cc
          holding_test.cc layers_test.cc loading_test.cc model_test.cc traps_test.cc
  LIBRARIES weft_model_runner weft_scratch_folder weft_test_support)

weft_add_test(full_size_test ON_DEVICES CHIPS 90
  SOURCES full_size_test.cc
  LIBRARIES weft_model weft_test_support)

weft_add_test(real_model_test LABELS all
  SOURCES real_model_test.cc
  LIBRARIES weft_model_runner $<TARGET_NAME_IF_EXISTS:weft_cudart>)
