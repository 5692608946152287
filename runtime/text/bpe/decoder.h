#pragma once

#include <string>

namespace weft::bpe {

// How tokens turn back into bytes. Each token is read alone, which is what lets text be streamed.
struct Decoder {
  std::string Bytes(const std::string& token) const;

  bool byte_level = false;
  std::string space_mark;      // Stands for a space, unless empty.
  bool byte_fallback = false;  // "<0x41>" stands for that byte.
  bool strips_leading_space = false;
};

}  // namespace weft::bpe
