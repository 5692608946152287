if(NOT WEFT_HAVE_CUDA)
  add_library(weft_cuda absent.cc)
  return()
endif()

add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills>)
if(WEFT_WARNINGS_AS_ERRORS)
  list(PREPEND CMAKE_CUDA_COMPILER_LAUNCHER ${PROJECT_SOURCE_DIR}/cmake/strict-nvcc)
endif()

add_subdirectory(adapters)
add_subdirectory(attention)
add_subdirectory(base)
add_subdirectory(delta)
add_subdirectory(experts)
add_subdirectory(latent)
add_subdirectory(matmul)
add_subdirectory(ops)
add_subdirectory(tuning)

add_library(weft_cuda backend.cc buffer.cc fallbacks.cc open.cc operands.cc pipeline.cc
                      self_check.cc self_check_delta.cc self_check_matmul.cc staging.cc)
target_link_libraries(weft_cuda PRIVATE weft_cuda_adapters weft_cuda_attention weft_cuda_delta
                                weft_cuda_experts weft_cuda_latent weft_cuda_matmul weft_cuda_ops
                                weft_cuda_tuning weft_reference)
