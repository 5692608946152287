find_package(benchmark REQUIRED)

weft_add_benchmark(cpu_kernels_bench weft_cpu weft_test_data benchmark::benchmark)
weft_add_benchmark(hybrid_bench weft_cpu weft_test_data)
weft_add_benchmark(machine_limits weft_cpu)
target_compile_options(machine_limits PRIVATE -march=native -Wno-uninitialized)
weft_add_benchmark(prefill_gap_bench weft_generator weft_test_data
                   $<TARGET_NAME_IF_EXISTS:weft_cudart>)
weft_add_benchmark(scheduler_bench weft_engine benchmark::benchmark_main)
weft_add_benchmark(tokenizer_bench weft_text benchmark::benchmark_main)

if(WEFT_HAVE_CUDA)
  add_subdirectory(gpu)
endif()
