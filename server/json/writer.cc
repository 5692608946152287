#include "server/json/writer.h"

#include <array>
#include <charconv>
#include <cmath>

#include "runtime/base/utf8.h"

namespace weft {

std::string ValidUtf8(std::string_view bytes) {
  std::string text;
  Utf8Assembler assembler;
  assembler.Append(bytes, text);
  assembler.Finish(text);
  return text;
}

Json::Json(double value) : Json() {
  if (!std::isfinite(value)) return;
  std::array<char, 32> digits;
  text_.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  // Or a typed client would read an integer.
  if (text_.find_first_of(".e") == std::string::npos) text_ += ".0";
}

Json::Json(std::string_view text) : text_("\"") {
  constexpr std::string_view kSpecial = "\"\\\n\r\t";
  constexpr std::string_view kLetters = "\"\\nrt";
  constexpr std::string_view kHex = "0123456789abcdef";
  const std::string valid = ValidUtf8(text);
  for (std::string_view rest = valid; !rest.empty();) {
    const auto [code, size] = FirstChar(rest);
    // Some clients split a stream into lines at the last three, too.
    const bool is_control = code < ' ' || code == 0x85 || code == 0x2028 || code == 0x2029;
    if (const size_t special = kSpecial.find(rest[0]); special != std::string_view::npos) {
      text_ += {'\\', kLetters[special]};
    } else if (is_control) {
      text_ += "\\u";
      for (const int shift : {12, 8, 4, 0}) text_ += kHex[code >> shift & 15];
    } else {
      text_ += rest.substr(0, size);
    }
    rest.remove_prefix(size);
  }
  text_ += '"';
}

Json& Json::Add(std::string_view name, const Json& value) {
  Add(Json(name));
  text_.back() = ':';
  text_.append(value.text_).push_back('}');
  return *this;
}

Json& Json::Add(const Json& item) {
  const char close = text_.back();
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  text_.append(item.text_).push_back(close);
  return *this;
}

}  // namespace weft
