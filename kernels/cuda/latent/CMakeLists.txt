add_library(weft_cuda_latent attend.cu expand.cu latent.cc layer.cc prepare.cu)
target_link_libraries(weft_cuda_latent PUBLIC weft_cuda_attention)
