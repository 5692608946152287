set(CMAKE_CUDA_ARCHITECTURES ${WEFT_CUDA_OLDEST_ARCHITECTURE})

weft_add_hopper_library(gpusim_planted_hopper planted_hopper.cu)
weft_add_test(gpusim_test
  SOURCES faults_test.cc hopper_test.cc runtime_test.cc planted.cu
  LIBRARIES gpusim_planted_hopper weft_gpusim)

weft_add_test(gpusim_instructions_test ON_DEVICES
  SOURCES instructions_test.cc collectives.cu twins.cu
  LIBRARIES weft_cuda_headers)

set(WEFT_CUTLASS_INCLUDE_DIR "" CACHE PATH "The folder that holds cutlass/cutlass.h, for a test")
weft_add_test(gpusim_cutlass_test SOURCES cutlass_test.cc LIBRARIES weft_gpusim LABELS all)
if(EXISTS ${WEFT_CUTLASS_INCLUDE_DIR}/cutlass/cutlass.h)
  target_sources(gpusim_cutlass_test_objects PRIVATE cutlass_gemm.cu)
  target_include_directories(gpusim_cutlass_test_objects SYSTEM PRIVATE ${WEFT_CUTLASS_INCLUDE_DIR})
  target_compile_definitions(gpusim_cutlass_test_objects PRIVATE WEFT_HAVE_CUTLASS)
endif()
