weft_add_test(constraint_test
  SOURCES matcher_test.cc schema_test.cc
  LIBRARIES weft_constraint weft_test_data)
