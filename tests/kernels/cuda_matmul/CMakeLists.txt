weft_add_test(cuda_matmul_test ON_DEVICES
  SOURCES plans_test.cc
  LIBRARIES weft_test_data weft_cuda_matmul)
