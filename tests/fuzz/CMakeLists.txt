# libFuzzer programs. They need a build of their own, in which everything is instrumented:
#
#   CXX=clang++ CXXFLAGS=-fsanitize=fuzzer-no-link cmake --preset asan -B build-fuzz -DWEFT_FUZZ=ON

function(weft_add_fuzzer name)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endfunction()

weft_add_fuzzer(gguf_fuzzer weft_model weft_reference weft_scratch_folder weft_text)
weft_add_fuzzer(reply_fuzzer weft_chat)
weft_add_fuzzer(safetensors_fuzzer weft_checkpoint weft_reference weft_scratch_folder)
weft_add_fuzzer(template_fuzzer weft_chat)
weft_add_fuzzer(tokenizer_fuzzer weft_text weft_scratch_folder)
