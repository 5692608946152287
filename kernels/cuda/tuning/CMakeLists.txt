add_library(weft_cuda_tuning choices.cc probes.cu referee.cc survey.cc tuner.cc)
target_link_libraries(weft_cuda_tuning PUBLIC weft_cuda_attention weft_cuda_experts weft_cuda_ops)
