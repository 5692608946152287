# These steer the simulator, so they have no twin for real hardware.
weft_add_test(cuda_backend_test
  SOURCES backend_test.cc planner_test.cc
  LIBRARIES weft_test_data weft_cuda weft_cuda_attention)
target_link_libraries(cuda_backend_test PRIVATE weft_gpusim)

weft_add_test(cuda_tuning_test
  SOURCES referee_test.cc tuning_test.cc
  LIBRARIES weft_test_data weft_cuda weft_cuda_tuning)
target_link_libraries(cuda_tuning_test PRIVATE weft_gpusim)
