add_library(weft_test_attention sequence.cc)
target_link_libraries(weft_test_attention PUBLIC weft_test_data weft_cuda weft_cuda_attention)
target_compile_options(weft_test_attention PRIVATE -O0)

weft_add_test(cuda_attention_test ON_DEVICES
  SOURCES latent_test.cc variants_test.cc
  LIBRARIES weft_test_attention weft_cuda_latent)
