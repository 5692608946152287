// Each text and each list comes after its size, so no two keys run together.
#include "runtime/constraint/pattern_key.h"

#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"

namespace weft::constraint {
namespace {

struct KeyWriter {
  template <typename... Values>
  void AddAll(const Values&... values) {
    (Add(values), ...);
  }

  void Add(int64_t number) { absl::StrAppend(&key, number, ","); }
  void Add(const std::string& text) { absl::StrAppend(&key, text.size(), ":", text); }

  template <typename Item>
  void Add(const std::vector<Item>& items) {
    Add(std::ssize(items));
    for (const Item& item : items) Add(item);
  }

  void Add(const Pattern& pattern) {
    Add(static_cast<int64_t>(pattern.node.index()));
    std::visit(*this, pattern.node);
  }

  void operator()(const Pattern::Text& node) { Add(node.text); }
  void operator()(const Pattern::Token& node) { Add(node.id); }
  void operator()(const Pattern::FreeText& node) { Add(node.excluded); }
  void operator()(const Pattern::Json& node) {
    AddAll(node.schema, static_cast<int>(node.style), node.strict);
  }
  void operator()(const Pattern::Regex& node) { Add(node.text); }
  void operator()(const Pattern::Grammar& node) { Add(node.text); }
  void operator()(const Pattern::Sequence& node) { Add(node.parts); }
  void operator()(const Pattern::OneOf& node) { Add(node.choices); }
  void operator()(const Pattern::Repeat& node) { AddAll(node.parts, node.most.value_or(-1)); }

  std::string key;
};

}  // namespace

std::string PatternKey(const Pattern& pattern, std::span<const int32_t> stop_tokens,
                       std::string_view owner) {
  KeyWriter writer;
  writer.AddAll(std::string(owner), std::vector(stop_tokens.begin(), stop_tokens.end()), pattern);
  return std::move(writer.key);
}

}  // namespace weft::constraint
