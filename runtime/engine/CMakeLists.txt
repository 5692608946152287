add_library(weft_engine engine.cc outbox.cc scheduler.cc sequence.cc)
target_link_libraries(weft_engine PUBLIC weft_base weft_kv Threads::Threads)
