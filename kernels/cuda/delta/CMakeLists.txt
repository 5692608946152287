add_library(weft_cuda_delta delta.cc recur.cu rows.cu segments.cc)
target_link_libraries(weft_cuda_delta PUBLIC weft_cuda_base)
