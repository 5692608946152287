add_library(weft_cuda absent.cc)
if(NOT WEFT_HAVE_CUDA)
  return()
endif()

add_subdirectory(attention)
add_subdirectory(base)
add_subdirectory(matmul)
add_subdirectory(ops)

add_library(weft_cuda_backend backend.cc buffer.cc open.cc pipeline.cc self_check.cc staging.cc)
target_link_libraries(weft_cuda_backend PRIVATE weft_cuda_attention weft_cuda_matmul weft_cuda_ops
                                        weft_reference)
