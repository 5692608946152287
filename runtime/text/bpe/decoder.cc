#include "runtime/text/bpe/decoder.h"

#include <charconv>
#include <cstdint>

#include "absl/strings/str_replace.h"
#include "runtime/text/bpe/byte_alphabet.h"

namespace weft::bpe {

std::string Decoder::Bytes(const std::string& token) const {
  if (byte_level) return BytesOfSpelling(token).value_or(token);
  if (byte_fallback && token.size() == 6 && token.starts_with("<0x") && token.ends_with('>')) {
    uint8_t byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
      return {static_cast<char>(byte)};
    }
  }
  return space_mark.empty() ? token : absl::StrReplaceAll(token, {{space_mark, " "}});
}

}  // namespace weft::bpe
