weft_add_test(cuda_fusion_test SOURCES fusion_test.cc LIBRARIES weft_cuda weft_gpusim)

weft_add_test(cuda_report_test
  SOURCES measure.cc report_test.cc
  LIBRARIES weft_cuda weft_gpusim weft_model weft_test_data
  LABELS all)
list(JOIN WEFT_CUDA_OPTIONS " " options)
list(JOIN WEFT_CUDA_RELEASE_ARCHITECTURES "," architectures)
target_compile_definitions(cuda_report_test_objects PRIVATE
  "WEFT_NVCC_COMMAND=\"${CMAKE_CUDA_COMPILER} -std=c++20 -I. ${CMAKE_CUDA_FLAGS_RELEASE} ${options}\""
  WEFT_RELEASE_ARCHITECTURES=${architectures})
