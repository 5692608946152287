# The attention library. One body of tests runs on the places that each program lists.

add_library(library_test_support EXCLUDE_FROM_ALL array.cc naive.cc)
target_link_libraries(library_test_support PUBLIC weft_attn weft_test_data)

add_library(library_test_bodies OBJECT EXCLUDE_FROM_ALL cache_test.cc grid_test.cc)
target_link_libraries(library_test_bodies
  PUBLIC library_test_support GTest::gtest INTERFACE $<TARGET_OBJECTS:library_test_bodies>)
target_compile_options(library_test_bodies PRIVATE -O0)

weft_add_test(library_cpu_test
  SOURCES cpu_test.cc LIBRARIES library_test_bodies weft_attn_no_cuda LABELS all)
if(WEFT_HAVE_CUDA)
  weft_add_test(library_cuda_test ON_DEVICES
    SOURCES cuda_test.cc LIBRARIES library_test_bodies weft_attn_cuda LABELS all)
endif()

# AVX-512 through SIMDe, in the way of tests/emulated.
find_path(WEFT_SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(WEFT_SIMDE_INCLUDE_DIR AND TARGET weft_attn_avx512)
  set(isa ${PROJECT_SOURCE_DIR}/kernels/attention/cpu/isa.cc)
  set(detection ${PROJECT_SOURCE_DIR}/kernels/cpu/instruction_sets.cc)
  add_executable(library_simde_test EXCLUDE_FROM_ALL ${isa} ${detection})
  set_source_files_properties(${detection} PROPERTIES
    COMPILE_OPTIONS "-O0;-D__builtin_cpu_supports(feature)=true")
  set_source_files_properties(${isa} PROPERTIES COMPILE_OPTIONS
    "-Og;-w;-Wno-psabi;-mavx2;-mfma;-mf16c;-include;tests/emulated/simde_avx512.h")
  target_compile_definitions(library_simde_test PRIVATE
    $<TARGET_PROPERTY:weft_attn_avx512,COMPILE_DEFINITIONS>)
  target_link_libraries(library_simde_test PRIVATE library_cpu_test_objects)
  set_target_properties(library_simde_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(heavy_tests library_simde_test)
  add_test(NAME library_simde_test
           COMMAND library_simde_test --gtest_brief=1 --gtest_filter=*/cpu_avx512)
  set_tests_properties(library_simde_test PROPERTIES LABELS all)
endif()

# As for serving's kernels, a weak function could replace its portable twin.
foreach(isa avx2 avx512 neon)
  if(TARGET weft_attn_${isa} AND NOT WEFT_SANITIZE)
    add_test(NAME library_${isa}_shares_no_code
             COMMAND ${CMAKE_NM} $<TARGET_OBJECTS:weft_attn_${isa}>)
    set_tests_properties(library_${isa}_shares_no_code PROPERTIES
                         FAIL_REGULAR_EXPRESSION " [TW] " LABELS all)
  endif()
endforeach()
