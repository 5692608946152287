add_library(weft_reference attention.cc experts.cc layers.cc sampling.cc)
