weft_add_test(constraint_test
  SOURCES fair_threads_test.cc grammar_cache_test.cc matcher_test.cc schema_test.cc
  LIBRARIES weft_constraint weft_test_data)
weft_compile_together(constraint_test_objects)
