add_custom_target(heavy_tests)
add_custom_target(benchmarks)

# weft_add_test(NAME SOURCES ... LIBRARIES ... [LABELS ...] [ON_DEVICES [CHIPS ...]])
#
# Builds the GoogleTest program build/tests/NAME. The label "all" keeps it for `scripts/test --all`,
# and out of the default build: the target heavy_tests builds those.
# ON_DEVICES links the CUDA back end: NAME then runs it in the simulator, and NAME_gpu, which is
# built on request, on real hardware. The simulator plays an A100, and unless the test has labels,
# the CHIPS too: by default an L4 and an H100, in the tests NAME_sm89 and NAME_sm90.
function(weft_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ON_DEVICES" "" "SOURCES;LIBRARIES;LABELS;CHIPS")
  if(NOT arg_CHIPS)
    set(arg_CHIPS 89 90)
  endif()
  add_library(${name}_objects OBJECT ${arg_SOURCES})
  target_link_libraries(${name}_objects PUBLIC ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Test bodies take far longer to optimize than to run.
  target_compile_options(${name}_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)

  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_objects)
  if("all" IN_LIST arg_LABELS)
    set_target_properties(${name} ${name}_objects PROPERTIES EXCLUDE_FROM_ALL ON)
    add_dependencies(heavy_tests ${name})
  endif()
  set(programs ${name})
  if(arg_ON_DEVICES AND TARGET weft_gpusim)
    add_executable(${name}_gpu EXCLUDE_FROM_ALL)
    target_link_libraries(${name}_gpu PRIVATE ${name}_objects weft_cuda weft_cudart)
    target_link_libraries(${name} PRIVATE weft_cuda weft_gpusim)
    set_property(GLOBAL APPEND PROPERTY WEFT_GPU_TESTS ${name}_gpu)
    list(APPEND programs ${name}_gpu)
  endif()
  set_target_properties(${programs} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

  # Tests find tests/fixtures relative to the working directory, so that they can be moved together.
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 900)
  if(TARGET ${name}_gpu AND NOT arg_LABELS)
    foreach(chip IN LISTS arg_CHIPS)
      add_test(NAME ${name}_sm${chip} COMMAND ${name} --gtest_brief=1 --gtest_filter=-*/cpu_*
               WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
      set_tests_properties(${name}_sm${chip} PROPERTIES
        ENVIRONMENT "WEFT_GPUSIM_CHIP=${chip};WEFT_TEST_REQUIRE_CUDA=1" TIMEOUT 900)
      if(chip EQUAL 89)
        set_tests_properties(${name}_sm89 PROPERTIES LABELS all)
      endif()
    endforeach()
  endif()
endfunction()

# weft_add_benchmark(NAME LIBRARY...) builds build/NAME from NAME.cc, for the target benchmarks.
function(weft_add_benchmark name)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN})
  add_dependencies(benchmarks ${name})
endfunction()
