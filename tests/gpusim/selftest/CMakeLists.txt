set(CMAKE_CUDA_ARCHITECTURES ${WEFT_CUDA_OLDEST_ARCHITECTURE})

weft_add_hopper_library(gpusim_planted_hopper planted_hopper.cu planted_overlap.cu)
weft_add_test(gpusim_test
  SOURCES dependent_launch_test.cc faults_test.cc hopper_test.cc runtime_test.cc
          tensor_core_test.cc planted.cu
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

  weft_add_hopper_library(cutlass_hopper cutlass_hopper.cu)
  # The simulator needs no machine code.
  set_target_properties(cutlass_hopper PROPERTIES CUDA_ARCHITECTURES 90a-virtual EXCLUDE_FROM_ALL ON)
  target_compile_options(cutlass_hopper PRIVATE -Xcompiler=-O0)
  target_include_directories(cutlass_hopper SYSTEM PRIVATE
    ${WEFT_CUTLASS_INCLUDE_DIR} ${WEFT_CUTLASS_INCLUDE_DIR}/../tools/util/include
    ${WEFT_CUTLASS_INCLUDE_DIR}/../examples)
  target_sources(gpusim_cutlass_test_objects PRIVATE cutlass_hopper_test.cc)
  target_link_libraries(gpusim_cutlass_test PRIVATE cutlass_hopper)
endif()
