add_library(weft_kv page_pool.cc)
