add_library(weft_kv cache_layout.cc page_pool.cc page_table.cc prefix_index.cc)
target_link_libraries(weft_kv PUBLIC absl::hash)
