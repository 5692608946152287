add_library(weft_engine batch_builder.cc drafter.cc engine.cc guide.cc mask_threads.cc outbox.cc
            pace.cc prefill_budget.cc prompt_lookup.cc scheduler.cc scheduler_entry.cc
            sequence.cc)
target_link_libraries(weft_engine PUBLIC weft_base weft_fair_threads weft_kv absl::flat_hash_map absl::flat_hash_set Threads::Threads)
