add_library(weft_kv cache_layout.cc page_pool.cc page_table.cc prefix_index.cc prefix_path.cc
            recurrent_state.cc sequence_cache.cc shared_cache.cc)
target_link_libraries(weft_kv PUBLIC absl::hash absl::inlined_vector)
