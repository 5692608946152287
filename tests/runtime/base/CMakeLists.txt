weft_add_test(json_test SOURCES json_test.cc LIBRARIES weft_base)
