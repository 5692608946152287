// Byte-level vocabularies spell each byte with one printable character: a byte that is printable in
// Latin-1 stands for itself, and the other 68 take U+0100 and up, in order.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft::bpe {

void AppendSpelling(std::string_view bytes, std::string& spelling);

// Nothing if `spelling` has a character from outside the alphabet.
std::optional<std::string> BytesOfSpelling(std::string_view spelling);

}  // namespace weft::bpe
