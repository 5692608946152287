add_library(weft_cuda_ops norm.cc norm.cu sampler.cc sampler.cu)
target_link_libraries(weft_cuda_ops PUBLIC weft_cuda_base)
