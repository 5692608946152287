add_library(weft_cuda_experts experts.cc packed_experts.cc route.cu rows.cu)
target_link_libraries(weft_cuda_experts PUBLIC weft_cuda_matmul)
