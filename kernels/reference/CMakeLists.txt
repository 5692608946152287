add_library(weft_reference attention.cc layers.cc sampling.cc)
