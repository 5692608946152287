#include "runtime/constraint/schema_document.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runtime/base/field_error.h"
#include "runtime/constraint/checkpoint.h"

namespace weft::constraint {
namespace {

constexpr size_t kMostSteps = 2'000'000;

struct Keyword {
  std::string_view name;
  Types about;
  Types value;
};

constexpr Types kSchema = kBoolean | kObject;
constexpr Keyword kKeywords[] = {{"$dynamicRef", kAnyType, 0},
                                 {"$recursiveRef", kAnyType, 0},
                                 {"$ref", kAnyType, kString},
                                 {"additionalItems", kArray, kSchema},
                                 {"additionalProperties", kObject, kSchema},
                                 {"allOf", kAnyType, kArray},
                                 {"anyOf", kAnyType, kArray},
                                 {"const", kAnyType, kAnyType},
                                 {"contains", kArray, kSchema},
                                 {"dependencies", kObject, kObject},
                                 {"dependentRequired", kObject, kObject},
                                 {"dependentSchemas", kObject, kObject},
                                 {"enum", kAnyType, kArray},
                                 {"exclusiveMaximum", kNumber, kNumber | kBoolean},
                                 {"exclusiveMinimum", kNumber, kNumber | kBoolean},
                                 {"format", kString, kAnyType},
                                 {"if", kAnyType, kSchema},
                                 {"items", kArray, kSchema | kArray},
                                 {"maxItems", kArray, kInteger},
                                 {"maxLength", kString, kInteger},
                                 {"maxProperties", kObject, kInteger},
                                 {"maximum", kNumber, kNumber},
                                 {"minItems", kArray, kInteger},
                                 {"minLength", kString, kInteger},
                                 {"minProperties", kObject, kInteger},
                                 {"minimum", kNumber, kNumber},
                                 {"multipleOf", kNumber, kNumber},
                                 {"not", kAnyType, kSchema},
                                 {"oneOf", kAnyType, kArray},
                                 {"pattern", kString, kString},
                                 {"patternProperties", kObject, kObject},
                                 {"prefixItems", kArray, kArray},
                                 {"properties", kObject, kObject},
                                 {"propertyNames", kObject, kSchema},
                                 {"required", kObject, kArray},
                                 {"type", kAnyType, kString | kArray},
                                 {"unevaluatedItems", kArray, kSchema},
                                 {"unevaluatedProperties", kObject, kSchema},
                                 {"uniqueItems", kArray, kBoolean}};

const Keyword* FindKeyword(std::string_view name) {
  const Keyword* found = std::ranges::lower_bound(kKeywords, name, {}, &Keyword::name);
  return found != std::end(kKeywords) && found->name == name ? found : nullptr;
}

// The JSON pointer from `node` to `target`.
std::optional<std::string> PathTo(const JsonNode& node, const JsonNode& target) {
  if (&node == &target) return "";
  for (const JsonNode::Member& member : Members(&node)) {
    if (const auto rest = PathTo(member.node, target)) return "/" + Printable(member.name) + *rest;
  }
  for (size_t index = 0; const JsonNode& item : Items(&node)) {
    if (const auto rest = PathTo(item, target)) return absl::StrCat("/", index, *rest);
    ++index;
  }
  return std::nullopt;
}

std::string DecodeStep(const std::string& step) {
  std::string decoded;
  for (size_t i = 0; i < step.size(); ++i) {
    const bool is_escape = step[i] == '%' && i + 2 < step.size();
    decoded += is_escape ? absl::HexStringToBytes(step.substr(i + 1, 2)) : step.substr(i, 1);
    if (is_escape) i += 2;
  }
  return absl::StrReplaceAll(decoded, {{"~1", "/"}, {"~0", "~"}});
}

}  // namespace

std::optional<long double> NumberOf(const JsonNode* number) {
  if (const auto* small = JsonAs<int64_t>(number)) return *small;
  if (const auto* large = JsonAs<uint64_t>(number)) return *large;
  if (const auto* fraction = JsonAs<double>(number)) return *fraction;
  return std::nullopt;
}

std::optional<bool> FlagOf(const JsonNode* flag) {
  if (const auto* found = JsonAs<bool>(flag)) return *found;
  return std::nullopt;
}

Types TypeOf(const JsonNode& value) {
  if (const auto number = NumberOf(&value))
    return std::floor(*number) == number ? kInteger : kFraction;
  if (FlagOf(&value)) return kBoolean;
  if (TextOf(&value) != nullptr) return kString;
  if (JsonAs<JsonNode::List>(&value) != nullptr) return kArray;
  return JsonAs<JsonNode::Object>(&value) != nullptr ? kObject : kNull;
}

bool SameValue(const JsonNode& a, const JsonNode& b) {
  if (TypeOf(a) != TypeOf(b) || NumberOf(&a) != NumberOf(&b) || FlagOf(&a) != FlagOf(&b))
    return false;
  if (TextOf(&a) != nullptr) return *TextOf(&a) == *TextOf(&b);
  const auto is_in_b = [&](const JsonNode::Member& member) {
    const JsonNode* other = Member(b, member.name);
    return other != nullptr && SameValue(member.node, *other);
  };
  return std::ranges::equal(Items(&a), Items(&b), SameValue) &&
         Members(&a).size() == Members(&b).size() && std::ranges::all_of(Members(&a), is_in_b);
}

void SchemaDocument::Cannot(const JsonNode& value, std::string_view why) const {
  if (!strict_) return;
  throw SchemaError(absl::StrCat("cannot be enforced at #", PathTo(root_, value).value_or(""),
                                 why.empty() ? "" : ", which ", std::string(why)));
}

void SchemaDocument::Spend(size_t steps) {
  CountSteps(static_cast<int64_t>(steps));
  steps_ += steps;
  if (steps_ > kMostSteps) {
    throw SchemaError("is too complex; it has too many combinations of anyOf, oneOf and the like");
  }
}

const JsonNode* SchemaDocument::Resolve(const JsonNode& reference) {
  const std::string& address = *TextOf(&reference);
  const size_t hash = std::min(address.find('#'), address.size());
  const std::string* own = TextOf(Member(root_, Member(root_, "$id") != nullptr ? "$id" : "id"));
  const bool is_local =
      hash == 0 || (own != nullptr && own->substr(0, own->find('#')) == address.substr(0, hash));
  const std::string pointer = address.substr(std::min(hash + 1, address.size()));
  const JsonNode* node = is_local && (pointer.empty() || pointer[0] == '/') ? &root_ : nullptr;
  std::vector<std::string> steps;
  if (!pointer.empty()) steps = absl::StrSplit(pointer.substr(1), '/');
  for (const std::string& step : steps) {
    if (node == nullptr) break;
    size_t index = 0;
    const bool is_index = absl::SimpleAtoi(step, &index) && index < Items(node).size();
    node = is_index ? &Items(node)[index] : Member(*node, DecodeStep(step));
  }
  if (node == nullptr) Cannot(reference, "is not a JSON pointer to a part of this schema");
  return node;
}

Types SchemaDocument::ReadTypes(const JsonNode& type) const {
  constexpr std::pair<std::string_view, Types> kNames[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  Types types = 0;
  for (const JsonNode& name : TypeOf(type) == kArray ? Items(&type) : std::span(&type, 1)) {
    const std::string* text = TextOf(&name);
    const auto* known = std::ranges::find_if(
        kNames, [&](const auto& entry) { return text != nullptr && entry.first == *text; });
    if (known == std::end(kNames)) Cannot(name, "names no type");
    types |= known == std::end(kNames) ? kAnyType : known->second;
  }
  return types;
}

const Regex* SchemaDocument::ReadPattern(const std::string& pattern, const JsonNode& place) {
  const auto [entry, is_new] = patterns_.try_emplace(pattern);
  if (is_new) {
    Spend(pattern.size());
    absl::StatusOr<Regex> regex = Regex::Parse(pattern, /*whole=*/false);
    if (!regex.ok()) Cannot(place, std::string(regex.status().message()));
    if (regex.ok()) entry->second = *std::move(regex);
  }
  return entry->second ? &*entry->second : nullptr;
}

bool SchemaDocument::IsWellFormed(const JsonNode::Member& keyword) const {
  const Keyword* known = FindKeyword(keyword.name);
  if (known == nullptr) return false;
  if ((known->value & TypeOf(keyword.node)) != 0) return true;
  // The third draft marked a property itself, and false says nothing in any draft.
  if (keyword.name == "required" && FlagOf(&keyword.node) == false) return false;
  Cannot(keyword.node, known->value == 0 ? "" : "is of the wrong type");
  return false;
}

Types SchemaDocument::TypesOfKeyword(std::string_view name) {
  const Keyword* known = FindKeyword(name);
  return known == nullptr ? 0 : known->about;
}

}  // namespace weft::constraint
