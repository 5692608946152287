// Ways into parsed JSON of any shape. They give nothing for a node of another type, or for none.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "runtime/base/json_tree.h"

namespace weft {

template <typename T>
const T* JsonAs(const JsonNode* node) {
  return node == nullptr ? nullptr : std::get_if<T>(&node->value);
}

inline const JsonNode* Member(const JsonNode& object, std::string_view name) {
  const auto* members = JsonAs<JsonNode::Object>(&object);
  const JsonNode::Member* found = members == nullptr ? nullptr : members->Find(name);
  return found == nullptr ? nullptr : &found->node;
}

inline std::span<const JsonNode::Member> Members(const JsonNode* object) {
  if (const auto* found = JsonAs<JsonNode::Object>(object)) return found->members;
  return {};
}

inline std::span<const JsonNode> Items(const JsonNode* list) {
  if (const auto* found = JsonAs<JsonNode::List>(list)) return *found;
  return {};
}

inline const std::string* TextOf(const JsonNode* text) { return JsonAs<std::string>(text); }

}  // namespace weft
