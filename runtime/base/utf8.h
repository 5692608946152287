#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// The offset of the first byte that is no part of a well-formed character.
std::optional<size_t> FindInvalidUtf8(std::string_view bytes);

struct Utf8Char {
  char32_t code;
  size_t size;
};

// These take valid UTF-8 that is not empty.
Utf8Char FirstChar(std::string_view text);
Utf8Char LastChar(std::string_view text);

inline bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

// The whole characters among the first `size` bytes.
std::string_view Utf8Prefix(std::string_view text, size_t size);

void AppendUtf8(char32_t code, std::string& text);

// Unicode's White_Space property.
bool IsWhiteSpace(char32_t code);

// Makes valid UTF-8 of bytes that come in pieces. Each maximal ill-formed run becomes one U+FFFD,
// as the Unicode standard recommends, so the result does not depend on where the pieces are cut.
class Utf8Assembler {
 public:
  // Holds back the start of a character until its end arrives.
  void Append(std::string_view bytes, std::string& text);
  void Finish(std::string& text);

 private:
  std::string pending_;
};

}  // namespace weft
