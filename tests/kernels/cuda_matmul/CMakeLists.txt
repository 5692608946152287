weft_add_test(cuda_matmul_test ON_DEVICES
  SOURCES input_norm_test.cc plans_test.cc routed_test.cc
  LIBRARIES weft_test_data weft_cuda weft_cuda_experts)
