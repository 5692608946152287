find_package(benchmark REQUIRED)

add_executable(scheduler_bench EXCLUDE_FROM_ALL scheduler_bench.cc)
target_link_libraries(scheduler_bench PRIVATE weft_engine benchmark::benchmark_main)

add_executable(prefill_gap_bench EXCLUDE_FROM_ALL prefill_gap_bench.cc)
target_link_libraries(prefill_gap_bench PRIVATE weft_generator weft_test_data
                                                $<TARGET_NAME_IF_EXISTS:weft_cudart>)
