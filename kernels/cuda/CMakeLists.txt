add_library(weft_cuda absent.cc)
if(NOT WEFT_HAVE_CUDA)
  return()
endif()

add_subdirectory(base)
add_subdirectory(matmul)
add_subdirectory(ops)
