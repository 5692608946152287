weft_add_hopper_library(weft_cuda_attention_hopper attend_wgmma.cu)

add_library(weft_cuda_attention append.cu attend.cu attention.cc head_norm.cu planner.cc)
target_link_libraries(weft_cuda_attention PUBLIC weft_cuda_base weft_cuda_ops
                                          PRIVATE weft_cuda_attention_hopper)
