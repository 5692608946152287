# The attention library. One body of tests runs on the places that each program lists.

add_library(library_test_support EXCLUDE_FROM_ALL array.cc naive.cc)
target_link_libraries(library_test_support PUBLIC weft_attn weft_test_data)

add_library(library_test_bodies OBJECT EXCLUDE_FROM_ALL cache_test.cc grid_test.cc)
target_link_libraries(library_test_bodies
  PUBLIC library_test_support GTest::gtest INTERFACE $<TARGET_OBJECTS:library_test_bodies>)
target_compile_options(library_test_bodies PRIVATE -O0)

weft_add_test(library_cpu_test SOURCES cpu_test.cc LIBRARIES library_test_bodies weft_attn_no_cuda)
if(WEFT_HAVE_CUDA)
  weft_add_test(library_cuda_test ON_DEVICES
    SOURCES cuda_test.cc LIBRARIES library_test_bodies weft_attn_cuda LABELS all)
endif()

# As for serving's kernels, a weak function could replace its portable twin.
foreach(isa avx2 avx512 neon)
  if(TARGET weft_attn_${isa} AND NOT WEFT_SANITIZE)
    add_test(NAME library_${isa}_shares_no_code
             COMMAND ${CMAKE_NM} $<TARGET_OBJECTS:weft_attn_${isa}>)
    set_tests_properties(library_${isa}_shares_no_code PROPERTIES FAIL_REGULAR_EXPRESSION " [TW] ")
  endif()
endforeach()
