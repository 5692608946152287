weft_add_test(cpu_test SOURCES cpu_test.cc LIBRARIES weft_cpu weft_test_data)

# A weak function here could replace its portable twin at link time, and crash an older processor.
if(TARGET weft_cpu_avx2 AND NOT WEFT_SANITIZE)
  add_test(NAME cpu_avx2_shares_no_code COMMAND ${CMAKE_NM} $<TARGET_OBJECTS:weft_cpu_avx2>)
  set_tests_properties(cpu_avx2_shares_no_code PROPERTIES FAIL_REGULAR_EXPRESSION " [TW] ")
endif()
