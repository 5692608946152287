weft_add_test(kernels_test ON_DEVICES
  SOURCES attention/extremes_test.cc attention/invariance_test.cc attention/options_test.cc
          attention/latent_test.cc attention/page_tables.cc attention/placement_test.cc
          attention/runner.cc attention/shapes_test.cc
          delta/runner.cc delta/states_test.cc delta/values_test.cc
          adapters_test.cc experts_test.cc layers_test.cc linear_errors.cc linear_test.cc
          sampling_test.cc
  LIBRARIES weft_test_support)

add_subdirectory(cpu)
add_subdirectory(library)
if(WEFT_HAVE_CUDA)
  add_subdirectory(cuda)
  add_subdirectory(cuda_attention)
  add_subdirectory(cuda_matmul)
endif()
weft_compile_together(kernels_test_objects)
