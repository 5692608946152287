weft_add_test(cuda_fusion_test SOURCES fusion_test.cc LIBRARIES weft_cuda weft_gpusim)

add_library(weft_test_measure measure.cc)
target_link_libraries(weft_test_measure PUBLIC weft_cuda weft_cuda_experts weft_test_data)
target_compile_options(weft_test_measure PRIVATE -O0)

weft_add_test(cuda_matmul_tiles_test
  SOURCES delta_state_test.cc expert_reads_test.cc matmul_tiles_test.cc
  LIBRARIES weft_test_measure weft_gpusim)

weft_add_test(cuda_report_test
  SOURCES report_test.cc
  LIBRARIES weft_test_measure weft_gpusim weft_model
  LABELS all)

# The build itself holds the kernels to ptxas' reports. These show that it can fail.
foreach(flaw SPILLED SERIALIZED)
  add_test(NAME strict_nvcc_refuses_${flaw}
           COMMAND ${PROJECT_SOURCE_DIR}/cmake/strict-nvcc ${CMAKE_CUDA_COMPILER} -std=c++20
                   -arch=sm_90a -Xptxas=-warn-spills -I${PROJECT_SOURCE_DIR} -D${flaw} -cubin
                   -o ${flaw}.cubin ${CMAKE_CURRENT_SOURCE_DIR}/slow_kernels.cu)
  set_tests_properties(strict_nvcc_refuses_${flaw} PROPERTIES
                       PASS_REGULAR_EXPRESSION "error: ptxas made a kernel slow" LABELS all)
endforeach()

weft_add_test(cuda_attention_report_test
  SOURCES prefill_attention_test.cc
  LIBRARIES weft_test_attention weft_gpusim)
