#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// The offset of the first byte that is no part of a well-formed character.
std::optional<size_t> FindInvalidUtf8(std::string_view bytes);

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
