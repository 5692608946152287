// What one case of a schema asks of a value, and of the values inside it.
#include <algorithm>
#include <cmath>

#include "runtime/constraint/formats.h"
#include "runtime/constraint/schema_logic.h"

namespace weft::constraint {
namespace {

bool IsWithin(long double number, const std::optional<Bound>& limit, bool upper) {
  if (!limit) return true;
  if (number == limit->value) return !limit->exclusive;
  return upper == (number < limit->value);
}

size_t SizeOf(const JsonNode& value) {
  if (const std::string* text = TextOf(&value)) return CodePoints(*text).size();
  return Items(&value).size() + Members(&value).size();
}

}  // namespace

std::vector<const JsonNode*> Case::Values(std::string_view keyword) const {
  std::vector<const JsonNode*> values;
  for (const JsonNode* schema : schemas) {
    if (const JsonNode* value = Member(*schema, keyword)) values.push_back(value);
  }
  return values;
}

int64_t Case::Least(std::string_view keyword) const {
  long double least = 0;
  for (const JsonNode* value : Values(keyword))
    least = std::max(least, NumberOf(value).value_or(0));
  return static_cast<int64_t>(std::min<long double>(least, Regex::kUnbounded));
}

int64_t Case::Most(std::string_view keyword) const {
  long double most = Regex::kUnbounded;
  for (const JsonNode* value : Values(keyword))
    most = std::min(most, NumberOf(value).value_or(most));
  return static_cast<int64_t>(std::max<long double>(most, -1));
}

std::optional<Bound> SchemaLogic::Limit(const Case& one, bool upper) {
  std::optional<Bound> tightest;
  const auto include = [&](std::optional<long double> value, bool exclusive) {
    if (value && IsWithin(*value, tightest, upper)) tightest = Bound{*value, exclusive};
  };
  for (const JsonNode* schema : one.schemas) {
    const JsonNode* exclusive = Member(*schema, upper ? "exclusiveMaximum" : "exclusiveMinimum");
    // In the fourth draft it is a flag on the other keyword.
    include(NumberOf(Member(*schema, upper ? "maximum" : "minimum")), FlagOf(exclusive) == true);
    include(NumberOf(exclusive), true);
  }
  return tightest;
}

Terms SchemaLogic::OfProperty(const Case& one, const std::string& name) {
  Terms terms;
  for (const JsonNode* schema : one.schemas) {
    const size_t before = terms.size();
    if (const JsonNode* properties = Member(*schema, "properties")) {
      if (const JsonNode* own = Member(*properties, name)) terms.push_back({own});
    }
    for (const JsonNode::Member& pattern : Members(Member(*schema, "patternProperties"))) {
      const Regex* keys = document_.ReadPattern(pattern.name, pattern.node);
      document_.Spend(1 + name.size() * pattern.name.size() / 16);
      if (keys != nullptr && keys->Matches(name)) terms.push_back({&pattern.node});
    }
    const JsonNode* others = Member(*schema, "additionalProperties");
    if (terms.size() == before && others != nullptr) terms.push_back({others});
  }
  for (const auto& [key, term] : one.properties) {
    if (key == name) terms.push_back(term);
  }
  return terms;
}

Terms SchemaLogic::OfItem(const Case& one, size_t index) {
  Terms terms;
  for (const JsonNode* schema : one.schemas) {
    const JsonNode* items = Member(*schema, "items");
    // Before the 2020 draft, a list in `items` was what prefixItems is now.
    const bool is_old = items != nullptr && TypeOf(*items) == kArray;
    const std::span<const JsonNode> prefix = Items(is_old ? items : Member(*schema, "prefixItems"));
    const JsonNode* rest = is_old ? Member(*schema, "additionalItems") : items;
    if (index < prefix.size()) {
      terms.push_back({&prefix[index]});
    } else if (rest != nullptr) {
      terms.push_back({rest});
    }
  }
  return terms;
}

std::optional<std::vector<const JsonNode*>> SchemaLogic::ListedValues(const Case& one) {
  std::vector<const JsonNode*> values = one.Values("const");
  values.resize(std::min<size_t>(values.size(), 1));
  if (values.empty()) {
    const std::vector<const JsonNode*> lists = one.Values("enum");
    if (lists.empty() || TypeOf(*lists[0]) != kArray) return std::nullopt;
    for (const JsonNode& value : Items(lists[0])) values.push_back(&value);
  }
  std::erase_if(values, [&](const JsonNode* value) { return !Admits(one, *value); });
  return values;
}

bool SchemaLogic::Fits(const Terms& terms, const JsonNode& value) {
  CaseList cases(1);
  for (const Term term : terms) cases = Apply(term, std::move(cases));
  return std::ranges::any_of(cases, [&](const Case& one) { return Admits(one, value); });
}

bool SchemaLogic::Admits(const Case& one, const JsonNode& value) {
  const Types type = TypeOf(value);
  if ((one.types & type) == 0) return false;
  for (const JsonNode* schema : one.schemas) {
    document_.Spend(1);
    for (const JsonNode::Member& keyword : Members(schema)) {
      const bool applies = (SchemaDocument::TypesOfKeyword(keyword.name) & type) != 0;
      const bool is_logic =
          keyword.name == "oneOf" || keyword.name == "if" || keyword.name.starts_with("dependen");
      if (applies && !is_logic && !Holds(*schema, keyword, value)) return false;
    }
  }
  for (const auto& [schema, keyword] : one.denied) {
    if (Holds(*schema, *keyword, value)) return false;
  }
  if (type != kObject) return true;
  const auto is_there = [&](const std::string& name) { return Member(value, name) != nullptr; };
  const auto fits = [&](const std::pair<std::string, Term>& property) {
    return !is_there(property.first) || Fits({property.second}, *Member(value, property.first));
  };
  return std::ranges::all_of(one.required, is_there) && std::ranges::all_of(one.properties, fits);
}

// True of the keywords that Apply has already turned into a part of the case.
bool SchemaLogic::Holds(const JsonNode& schema, const JsonNode::Member& keyword,
                        const JsonNode& value) {
  const auto& [name, wanted, was_read] = keyword;
  const Case alone{.schemas = {&schema}};
  const auto is_same = [&](const JsonNode& other) { return SameValue(other, value); };
  if (name == "const") return is_same(wanted);
  if (name == "enum") {
    const std::span<const JsonNode> listed = Items(&wanted);
    if (!listed.empty() && &value >= &listed.front() && &value <= &listed.back()) return true;
    document_.Spend(listed.size() / 8);
    return std::ranges::any_of(listed, is_same);
  }
  if (name.ends_with("imum")) {
    const bool upper = name.ends_with("aximum");
    return IsWithin(*NumberOf(&value), Limit(alone, upper), upper);
  }
  if (name == "multipleOf") return std::fmod(*NumberOf(&value), NumberOf(&wanted).value_or(1)) == 0;
  if (name.starts_with("min")) return static_cast<int64_t>(SizeOf(value)) >= alone.Least(name);
  if (name.starts_with("max")) return static_cast<int64_t>(SizeOf(value)) <= alone.Most(name);
  if (const std::string* text = TextOf(&wanted);
      text != nullptr && (name == "pattern" || name == "format")) {
    const Regex* regex =
        name == "format" ? FormatRegex(*text) : document_.ReadPattern(*text, wanted);
    document_.Spend(TextOf(&value)->size() * text->size() / 16);
    return regex == nullptr || regex->Matches(*TextOf(&value));
  }
  if (name == "properties" || name == "patternProperties" || name == "additionalProperties") {
    return std::ranges::all_of(Members(&value), [&](const JsonNode::Member& member) {
      return Fits(OfProperty(alone, member.name), member.node);
    });
  }
  if (name == "items" || name == "prefixItems" || name == "additionalItems") {
    size_t index = 0;
    return std::ranges::all_of(
        Items(&value), [&](const JsonNode& item) { return Fits(OfItem(alone, index++), item); });
  }
  const bool is_unknown = name == "oneOf" || name == "if" || name.starts_with("dependen") ||
                          name.starts_with("unevaluated") || name == "contains" ||
                          name == "propertyNames" || (name == "uniqueItems" && SizeOf(value) > 1);
  if (is_unknown) document_.Cannot(wanted, "applies to the values of an enum or a const");
  return true;
}

}  // namespace weft::constraint
