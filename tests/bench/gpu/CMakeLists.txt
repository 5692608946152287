# The programs that scripts/gpu-check packs. All are built on request.

find_package(nlohmann_json 3.11 REQUIRED)
add_executable(write_random_model EXCLUDE_FROM_ALL random_weights.cc write_random_model.cc)
target_link_libraries(write_random_model PRIVATE nlohmann_json::nlohmann_json weft_test_data)

add_library(gpu_kernels_bench_objects OBJECT EXCLUDE_FROM_ALL
            bench.cc bench_delta.cc bench_matmuls.cc bench_sequences.cc gpu_kernels_bench.cc)
target_link_libraries(gpu_kernels_bench_objects PUBLIC weft_cuda weft_cuda_headers weft_test_data)
add_executable(gpu_kernels_bench EXCLUDE_FROM_ALL)
target_link_libraries(gpu_kernels_bench PRIVATE gpu_kernels_bench_objects weft_cudart)
add_executable(gpu_kernels_bench_gpusim EXCLUDE_FROM_ALL)
target_link_libraries(gpu_kernels_bench_gpusim PRIVATE gpu_kernels_bench_objects weft_gpusim)

# The target gpu_check_KIND builds the programs, and gpu_check_KIND.txt has a line for each: its
# name in the archive, then its path.
function(add_gpu_check kind server bench tests)
  set(lines "weft $<TARGET_FILE:${server}>\ngpu_kernels_bench $<TARGET_FILE:${bench}>\n")
  string(APPEND lines "write_random_model $<TARGET_FILE:write_random_model>\n")
  string(APPEND lines "cpu_kernels_bench $<TARGET_FILE:cpu_kernels_bench>\n")
  string(APPEND lines "libweft_attn.so $<TARGET_FILE:weft_attn_python>\n")
  foreach(test IN LISTS tests)
    string(APPEND lines "tests/${test} $<TARGET_FILE:${test}>\n")
  endforeach()
  file(GENERATE OUTPUT gpu_check_${kind}.txt CONTENT "${lines}")
  add_custom_target(gpu_check_${kind})
  add_dependencies(gpu_check_${kind} ${server} ${bench} write_random_model cpu_kernels_bench
                   weft_attn_python ${tests})
endfunction()

if(TARGET weft)
  get_property(tests GLOBAL PROPERTY WEFT_GPU_TESTS)
  add_gpu_check(hardware weft gpu_kernels_bench "${tests}")
  list(TRANSFORM tests REPLACE "_gpu$" "")
  add_gpu_check(simulator weft-gpusim gpu_kernels_bench_gpusim "${tests}")
endif()
