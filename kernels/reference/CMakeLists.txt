add_library(weft_reference attention.cc delta.cc experts.cc layers.cc sampling.cc)
