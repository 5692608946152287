add_library(weft_cuda_base context.cc graph.cc memory.cc)
target_link_libraries(weft_cuda_base PUBLIC weft_cuda_headers)
