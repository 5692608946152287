# Apart from the list of devices, so that a test which needs none does not build the CUDA back end.
add_library(weft_test_data random.cc steps.cc)
target_link_libraries(weft_test_data PUBLIC weft_reference)

add_library(weft_test_support devices.cc)
target_link_libraries(weft_test_support PUBLIC weft_test_data weft_cpu weft_cuda GTest::gtest)
target_compile_options(weft_test_support PRIVATE -O0)
