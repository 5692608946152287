add_library(weft_cpu cpu.cc)
