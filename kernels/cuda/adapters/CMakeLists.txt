add_library(weft_cuda_adapters adapted_linear.cc adapter.cc terms.cu)
target_link_libraries(weft_cuda_adapters PUBLIC weft_cuda_matmul)
