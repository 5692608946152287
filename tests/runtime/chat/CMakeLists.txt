weft_add_test(chat_test
  SOURCES chat_template_test.cc fallback_template_test.cc
          reply_parser_test.cc reply_pattern_test.cc special_tokens_test.cc
          tool_templates_test.cc
  LIBRARIES weft_chat weft_constraint weft_scratch_folder Threads::Threads)
weft_compile_together(chat_test_objects)
