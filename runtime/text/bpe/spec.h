#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/text/bpe/added_tokens.h"
#include "runtime/text/bpe/decoder.h"
#include "runtime/text/bpe/model.h"
#include "runtime/text/bpe/normalizer.h"
#include "runtime/text/bpe/pre_tokenizer.h"

namespace weft::bpe {

// A tokenizer, whichever files it came from. All its text is valid UTF-8.
struct Spec {
  std::string source;   // The file to name in errors.
  uint64_t digest = 0;  // Of all that the rest was made from.
  std::vector<AddedToken> added_tokens;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  ModelSpec model;
  Decoder decoder;

  // What goes around a text: the ids that tokenizer.json gives, or else BOS and EOS.
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;
  bool add_bos = false;
  bool adds_prefix_to_chats = false;  // To those whose template has not put it there.
  bool add_eos = false;
  std::string bos_token;
  std::string eos_token;
};

}  // namespace weft::bpe
