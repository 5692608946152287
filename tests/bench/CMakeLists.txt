find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(cpu_kernels_bench EXCLUDE_FROM_ALL cpu_kernels_bench.cc)
  target_link_libraries(cpu_kernels_bench PRIVATE weft_cpu weft_test_data benchmark::benchmark_main)
endif()

if(WEFT_HAVE_CUDA)
  add_subdirectory(gpu)
endif()
