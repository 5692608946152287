#include "runtime/text/bpe/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "runtime/base/utf8.h"

namespace weft::bpe {
namespace {

struct Alphabet {
  constexpr Alphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letters[byte] = printable ? byte : spare++;
      bytes[letters[byte]] = byte;
    }
  }

  std::array<char32_t, 256> letters{};
  std::array<int16_t, 256 + 68> bytes{};
};

constexpr Alphabet kAlphabet;

}  // namespace

void AppendSpelling(std::string_view bytes, std::string& spelling) {
  for (const uint8_t byte : bytes) AppendUtf8(kAlphabet.letters[byte], spelling);
}

std::optional<std::string> BytesOfSpelling(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Utf8Char letter = FirstChar(spelling);
    if (letter.code >= kAlphabet.bytes.size() || kAlphabet.bytes[letter.code] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kAlphabet.bytes[letter.code]);
    spelling.remove_prefix(letter.size);
  }
  return bytes;
}

}  // namespace weft::bpe
