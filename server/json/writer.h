// Builds JSON text directly: a reply is written once and never looked into.
#pragma once

#include <concepts>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

namespace weft {

// Bytes that form no character become U+FFFD.
std::string ValidUtf8(std::string_view bytes);

// One JSON value, as text.
class Json {
 public:
  // NOLINTBEGIN(google-explicit-constructor): they let plain values be added.
  Json() : text_("null") {}
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  Json(double value);           // Null unless finite.
  Json(std::string_view text);  // Made valid first.
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <typename T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  // NOLINTEND(google-explicit-constructor)

  static Json Object() { return Json('{', '}'); }
  static Json List() { return Json('[', ']'); }
  // `text` must be valid JSON.
  static Json Verbatim(std::string text) {
    Json value;
    value.text_ = std::move(text);
    return value;
  }
  static Json ListOf(const std::ranges::range auto& items) {
    Json list = List();
    for (const auto& item : items) list.Add(item);
    return list;
  }

  // To an object, and to a list.
  Json& Add(std::string_view name, const Json& value);
  Json& Add(const Json& item);

  const std::string& text() const { return text_; }

 private:
  Json(char open, char close) : text_{open, close} {}

  std::string text_;
};

}  // namespace weft
