weft_add_test(text_test
  SOURCES text_stream_test.cc tokenizer_test.cc
  LIBRARIES weft_text weft_scratch_folder Threads::Threads)
