#include "runtime/chat/value_types.h"

#include <functional>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runtime/base/json_access.h"

namespace weft {
namespace {

using Types = ValueTypes;

// References may form circles, and may double the work at each step.
constexpr int kMostSchemasVisited = 256;

constexpr std::pair<std::string_view, unsigned> kNames[] = {
    {"string", Types::kString},
    {"integer", Types::kInteger},
    {"number", Types::kInteger | Types::kFraction},
    {"boolean", Types::kBoolean},
    {"null", Types::kNull},
    {"array", Types::kArray},
    {"object", Types::kObject}};

// A value that is no list counts as a list of one.
std::span<const JsonNode> ItemsOf(const JsonNode& node) {
  const auto* list = std::get_if<JsonNode::List>(&node.value);
  return list != nullptr ? std::span<const JsonNode>(*list) : std::span(&node, 1);
}

unsigned Named(const JsonNode& name) {
  const std::string* text = TextOf(&name);
  for (const auto& [known, types] : kNames) {
    if (text != nullptr && *text == known) return types;
  }
  return Types::kAll;
}

// What a schema says by itself, without the schemas that it refers to.
unsigned OwnTypes(const JsonNode& schema) {
  if (const JsonNode* only = Member(schema, "const")) return Types::Of(*only).bits;
  unsigned types = 0;
  if (const JsonNode* values = Member(schema, "enum")) {
    for (const JsonNode& value : ItemsOf(*values)) types |= Types::Of(value).bits;
  } else if (const JsonNode* names = Member(schema, "type")) {
    for (const JsonNode& name : ItemsOf(*names)) types |= Named(name);
  }
  return types == 0 ? Types::kAll : types;
}

class Walker {
 public:
  explicit Walker(const JsonNode& root) : root_(root) {}

  // Joins what `own` says of `schema` and of every schema that it is made of.
  unsigned Walk(const JsonNode* schema, const std::function<unsigned(const JsonNode&)>& own) {
    if (schema == nullptr || ++visited_ > kMostSchemasVisited) return Types::kAll;
    unsigned types = own(*schema) & Walk(Resolve(Member(*schema, "$ref")), own);
    if (const JsonNode* parts = Member(*schema, "allOf")) {
      for (const JsonNode& part : ItemsOf(*parts)) types &= Walk(&part, own);
    }
    for (const char* keyword : {"anyOf", "oneOf"}) {
      const JsonNode* branches = Member(*schema, keyword);
      if (branches == nullptr) continue;
      unsigned any = 0;
      for (const JsonNode& branch : ItemsOf(*branches)) any |= Walk(&branch, own);
      types &= any;
    }
    return types;
  }

 private:
  const JsonNode* Resolve(const JsonNode* reference) const {
    const std::string* pointer = TextOf(reference);
    if (pointer == nullptr || !pointer->starts_with('#')) return nullptr;
    const JsonNode* node = &root_;
    for (const auto step : absl::StrSplit(pointer->substr(1), '/', absl::SkipEmpty())) {
      node = Member(*node, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
      if (node == nullptr) break;
    }
    return node;
  }

  const JsonNode& root_;
  int visited_ = 0;
};

}  // namespace

ValueTypes ValueTypes::Of(const JsonNode& value) {
  // In the order of JsonNode's alternatives.
  constexpr unsigned kTypes[] = {kNull,     kBoolean, kInteger, kInteger,
                                 kFraction, kString,  kArray,   kObject};
  return {kTypes[value.value.index()]};
}

ValueTypes ValueTypes::OfMember(const JsonNode& schema, std::string_view key) {
  Walker walker(schema);
  const unsigned types = walker.Walk(&schema, [&](const JsonNode& object) {
    const JsonNode* properties = Member(object, "properties");
    const JsonNode* member = properties != nullptr ? Member(*properties, key) : nullptr;
    if (member == nullptr) member = Member(object, "additionalProperties");
    return walker.Walk(member, OwnTypes);
  });
  return {types == 0 ? kAll : types};
}

}  // namespace weft
