weft_add_hopper_library(weft_cuda_matmul_hopper wgmma_matmul.cu)
add_library(weft_cuda_matmul block_columns.cc lookups.cu matmul.cc matmul_bf16.cu matmul_f16.cu
                             packed_linear.cc plans.cc)
target_link_libraries(weft_cuda_matmul PUBLIC weft_cuda_base weft_cuda_ops Threads::Threads
                                       PRIVATE weft_cuda_matmul_hopper)
