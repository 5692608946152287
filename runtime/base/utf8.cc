#include "runtime/base/utf8.h"

#include <cstdint>

namespace weft {
namespace {

constexpr char32_t kReplacementCharacter = 0xFFFD;

// The size of the character that `lead` opens, or 0 if it opens none.
size_t SizeFromLead(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

// The narrower ranges of a second byte rule out overlong forms, surrogates and codes past U+10FFFF.
bool MayFollow(uint8_t lead, size_t index, uint8_t byte) {
  if (index > 1) return IsContinuationByte(byte);
  const uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  return byte >= lowest && byte <= highest;
}

}  // namespace

std::optional<size_t> FindInvalidUtf8(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    const size_t size = SizeFromLead(bytes[at]);
    if (size == 0 || size > bytes.size() - at) return at;
    for (size_t i = 1; i < size; ++i) {
      if (!MayFollow(bytes[at], i, bytes[at + i])) return at;
    }
    at += size;
  }
  return std::nullopt;
}

Utf8Char FirstChar(std::string_view text) {
  const uint8_t lead = text[0];
  if (lead < 0x80) return {lead, 1};
  const size_t size = SizeFromLead(lead);
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[i] & 0x3F);
  return {code, size};
}

Utf8Char LastChar(std::string_view text) {
  size_t start = text.size() - 1;
  while (IsContinuationByte(text[start])) --start;
  return FirstChar(text.substr(start));
}

std::string_view Utf8Prefix(std::string_view text, size_t size) {
  while (size < text.size() && IsContinuationByte(text[size])) --size;
  return text.substr(0, size);
}

void AppendUtf8(char32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int size = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  text += static_cast<char>(0xFF00 >> size | code >> 6 * (size - 1));
  for (int i = size - 2; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

bool IsWhiteSpace(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == ' ' || code == 0x85 || code == 0xA0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 ||
         code == 0x202F || code == 0x205F || code == 0x3000;
}

void Utf8Assembler::Append(std::string_view bytes, std::string& text) {
  for (const char byte : bytes) {
    if (!pending_.empty() && !MayFollow(pending_[0], pending_.size(), byte)) Finish(text);
    pending_ += byte;
    const size_t size = SizeFromLead(pending_[0]);
    if (size == 0) {
      Finish(text);
    } else if (size == pending_.size()) {
      text += pending_;
      pending_.clear();
    }
  }
}

void Utf8Assembler::Finish(std::string& text) {
  if (!pending_.empty()) AppendUtf8(kReplacementCharacter, text);
  pending_.clear();
}

}  // namespace weft
