# The rest of the server is tested from outside, in tests/e2e.
weft_add_test(server_test
  SOURCES custom_input_test.cc ${PROJECT_SOURCE_DIR}/server/openai/custom_input.cc
  LIBRARIES weft_base)
