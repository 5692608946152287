add_library(weft_cuda absent.cc)
