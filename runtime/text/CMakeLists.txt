find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_library(weft_text
  folder_reader.cc marked_text.cc stop_strings.cc text_stream.cc tokenizer.cc tokenizer_config.cc
  bpe/added_tokens.cc bpe/auto_tokenizer.cc bpe/byte_alphabet.cc bpe/decoder.cc bpe/gguf.cc
  bpe/model.cc bpe/normalizer.cc bpe/pre_tokenizer.cc bpe/regex.cc bpe/sentencepiece.cc
  bpe/tekken.cc bpe/tokenizer_json.cc)
target_link_libraries(weft_text PUBLIC weft_base absl::flat_hash_map
  PRIVATE weft_checkpoint PkgConfig::PCRE2 PkgConfig::UTF8PROC PkgConfig::xxhash)
