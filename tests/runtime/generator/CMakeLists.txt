weft_add_test(generator_test
  SOURCES cache_plan_test.cc generator_test.cc invariance_test.cc memory_test.cc
          tool_calls_test.cc proof_test.cc ../engine/fake_cache.cc ../engine/fake_model.cc
  LIBRARIES weft_generator weft_scratch_folder weft_test_support ON_DEVICES CHIPS 90)

if(TARGET weft_gpusim)
  weft_add_test(start_up_test SOURCES start_up_test.cc LIBRARIES weft_model_runner weft_cuda_headers)
  target_link_libraries(start_up_test PRIVATE weft_cuda weft_gpusim)
  # The test stands between the back end and these calls, to count them and to stage failures.
  target_link_options(start_up_test PRIVATE
    LINKER:--wrap=cudaGraphUpload,--wrap=cudaGraphExecDestroy
    LINKER:--wrap=cudaGraphLaunch,--wrap=cudaLaunchKernelExC)
endif()
weft_compile_together(generator_test_objects)
