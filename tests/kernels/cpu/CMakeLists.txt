weft_add_test(cpu_test SOURCES cpu_test.cc LIBRARIES weft_cpu weft_test_data)

# A weak function here could replace its portable twin at link time, and crash an older processor.
get_property(isas GLOBAL PROPERTY WEFT_ISAS)
list(REMOVE_ITEM isas portable)
if(NOT WEFT_SANITIZE)
  foreach(isa IN LISTS isas)
    add_test(NAME cpu_${isa}_shares_no_code COMMAND ${CMAKE_NM} $<TARGET_OBJECTS:weft_cpu_${isa}>)
    set_tests_properties(cpu_${isa}_shares_no_code PROPERTIES FAIL_REGULAR_EXPRESSION " [TW] ")
  endforeach()
endif()
