#include "server/openai/custom_input.h"

#include <charconv>
#include <cstdint>
#include <utility>

#include "runtime/base/utf8.h"

namespace weft::openai {
namespace {

constexpr char32_t kReplacement = 0xFFFD;
constexpr char32_t kHighSurrogates = 0xD800;
constexpr char32_t kLowSurrogates = 0xDC00;
constexpr char32_t kSurrogatesOfEachKind = 0x400;

// The UTF-16 unit that a whole escape stands for.
char32_t Unescaped(std::string_view escape) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::u32string_view kMeanings = U"\"\\/\b\f\n\r\t";
  if (const size_t at = kLetters.find(escape[1]); at != std::string_view::npos)
    return kMeanings[at];
  uint32_t unit = kReplacement;
  std::from_chars(escape.data() + 2, escape.data() + escape.size(), unit, 16);
  return unit;
}

}  // namespace

std::string CustomInputReader::Read(std::string_view piece) {
  std::string input;
  for (const char byte : piece) {
    if (place_ == Place::kOutside) {
      ReadStructure(byte);
    } else if (place_ != Place::kEnd) {
      ReadString(byte, place_ == Place::kInput ? input : last_string_);
    }
  }
  return input;
}

void CustomInputReader::ReadStructure(char byte) {
  if (byte == '{' || byte == '[') ++depth_;
  if (byte == '}' || byte == ']') --depth_;
  if (byte == ':' || byte == ',') follows_colon_ = byte == ':';
  if (byte != '"') return;
  const bool is_input = depth_ == 1 && follows_colon_ && last_string_ == kCustomArgument;
  place_ = is_input ? Place::kInput : Place::kOtherString;
  last_string_.clear();
}

void CustomInputReader::ReadString(char byte, std::string& text) {
  if (!escape_.empty() || byte == '\\') {
    escape_ += byte;
    if (escape_.size() == (escape_.starts_with("\\u") ? 6 : 2)) EndEscape(text);
    return;
  }
  EndSurrogate(text);
  if (byte == '"') {
    place_ = place_ == Place::kInput ? Place::kEnd : Place::kOutside;
  } else {
    text += byte;
  }
}

void CustomInputReader::EndEscape(std::string& text) {
  const char32_t unit = Unescaped(std::exchange(escape_, {}));
  const bool is_low = unit - kLowSurrogates < kSurrogatesOfEachKind;
  if (is_low && high_surrogate_ != 0) {
    const char32_t high = std::exchange(high_surrogate_, 0) - kHighSurrogates;
    return AppendUtf8(0x10000 + high * kSurrogatesOfEachKind + unit - kLowSurrogates, text);
  }
  EndSurrogate(text);
  if (unit - kHighSurrogates < kSurrogatesOfEachKind) {
    high_surrogate_ = unit;
  } else {
    AppendUtf8(is_low ? kReplacement : unit, text);
  }
}

// Half of a pair is no character.
void CustomInputReader::EndSurrogate(std::string& text) {
  if (std::exchange(high_surrogate_, 0) != 0) AppendUtf8(kReplacement, text);
}

}  // namespace weft::openai
