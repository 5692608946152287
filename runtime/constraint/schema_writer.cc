#include "runtime/constraint/schema_writer.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/field_error.h"
#include "runtime/constraint/schema_logic.h"
#include "runtime/constraint/schema_scalars.h"

namespace weft::constraint {
namespace {

using Style = Pattern::Json::Style;

// Each is at least twice what OpenAI takes.
constexpr size_t kLargestSchema = 1 << 20;
constexpr size_t kMostProperties = 10000;
constexpr size_t kMostListedValues = 4000;
constexpr int kDeepestValue = 64;
constexpr size_t kLargestResult = 8 << 20;
// After each comma any of these may come, and each then costs a mask of its own.
constexpr size_t kMostOptionalProperties = 500;
constexpr int64_t kLargestLeastCount = 1 << 20;

// An object whose names are longer than this gets no further keys.
constexpr size_t kLongestAvoidedName = 128;
constexpr size_t kMostAvoidedBytes = 2048;

constexpr const char* kAnything = "{}";
constexpr const char* kAnyString = R"({"type":"string"})";

// Nothing, if no value fits.
using Written = std::optional<std::string>;

class Writer {
 public:
  Writer(SchemaDocument& document, Style style)
      : document_(document), logic_(document), style_(style) {}

  std::string WriteRoot() {
    const Types types = style_ == Style::kJson ? kAnyType : kObject;
    const Written root = WriteCases({{&document_.root()}}, types, 0);
    if (!root) throw SchemaError("allows no value at all");
    if (definitions_.empty()) return *root;
    return absl::StrCat(R"({"$defs":{)", absl::StrJoin(definitions_, ","), "},", root->substr(1));
  }

 private:
  struct Definition {
    Written use;
    bool is_recursive = false;
  };

  Regex::Spelling SpellingAt(int depth) const {
    const bool is_bare = style_ == Style::kGemma || (style_ != Style::kJson && depth <= 1);
    return is_bare ? Regex::Spelling::kBetweenTags : Regex::Spelling::kInJsonString;
  }

  // Writes each set of terms once, which also ends a recursion.
  Written Write(const Terms& terms, int depth) {
    if (terms.empty()) return kAnything;
    if (depth > kDeepestValue) throw SchemaError("nests more than 64 levels");
    const std::string name = absl::StrCat("d", known_.size());
    const auto [entry, is_new] = known_.try_emplace({terms, SpellingAt(depth)});
    Definition& definition = entry->second;
    if (!is_new) {
      definition.is_recursive = true;
      return definition.use;
    }
    definition.use = absl::StrCat(R"({"$ref":"#/$defs/)", name, "\"}");
    const Written body = WriteCases(terms, kAnyType, depth);
    if (!body && definition.is_recursive)
      throw SchemaError("has a $ref to a part that no value fits");
    // A tagged value is typed by its schema, which XGrammar finds best in place.
    if (!definition.is_recursive && (!body || body->size() < 256)) return definition.use = body;
    bytes_ += body->size();
    if (bytes_ > kLargestResult) throw SchemaError("is too complex");
    definitions_.push_back(absl::StrCat("\"", name, "\":", *body));
    return definition.use;
  }

  Written WriteCases(const Terms& terms, Types types, int depth) {
    std::vector<std::string> forms;
    std::set<std::string> seen;
    for (Case& one : logic_.Cases(terms)) {
      one.types &= types;
      for (std::string& form : FormsOf(one, depth)) {
        if (form == kAnything) return form;
        document_.Spend(form.size() / 16);
        if (seen.insert(form).second) forms.push_back(std::move(form));
      }
    }
    if (forms.size() > 1) return absl::StrCat(R"({"anyOf":[)", absl::StrJoin(forms, ","), "]}");
    return forms.empty() ? Written() : forms[0];
  }

  std::vector<std::string> FormsOf(const Case& one, int depth) {
    if (const auto values = logic_.ListedValues(one)) return WriteValues(*values);
    for (const auto& [schema, keyword] : one.denied) {
      document_.Cannot(keyword->node, "must not hold here, under a not, an if or a oneOf");
    }
    if (SaysNothing(one)) return {kAnything};

    std::vector<std::string> forms;
    const auto add = [&](Written form) {
      if (form) forms.push_back(*std::move(form));
    };
    if ((one.types & kObject) != 0) add(WriteObject(one, depth));
    if ((one.types & kArray) != 0) add(WriteArray(one, depth));
    if ((one.types & kString) != 0) add(WriteString(document_, one, SpellingAt(depth)));
    if ((one.types & kNumber) != 0) add(WriteNumber(document_, one));
    if ((one.types & kBoolean) != 0) add(R"({"type":"boolean"})");
    if ((one.types & kNull) != 0) add(R"({"type":"null"})");
    return forms;
  }

  static bool SaysNothing(const Case& one) {
    const auto is_silent = [](const JsonNode* schema) {
      return std::ranges::all_of(Members(schema), [](const JsonNode::Member& keyword) {
        const Types about = SchemaDocument::TypesOfKeyword(keyword.name);
        return about == 0 || about == kAnyType;
      });
    };
    return one.types == kAnyType && std::ranges::all_of(one.schemas, is_silent);
  }

  std::vector<std::string> WriteValues(const std::vector<const JsonNode*>& values) {
    if (values.empty()) return {};
    std::vector<std::string> written;
    written.reserve(values.size());
    for (const JsonNode* value : values) {
      listed_.insert(value);
      written.push_back(WriteJson(*value));
    }
    if (listed_.size() > kMostListedValues) throw SchemaError("has more than 4,000 enum values");
    return {absl::StrCat(R"({"enum":[)", absl::StrJoin(written, ","), "]}")};
  }

  void RefuseUnless(const Case& one, const char* keyword, bool harmless) {
    for (const JsonNode* value : one.Values(keyword)) {
      if (FlagOf(value) != harmless) document_.Cannot(*value);
    }
  }

  static std::string Counts(const char* of, int64_t least, int64_t most) {
    if (least > kLargestLeastCount) throw SchemaError("asks for more than 1,048,576 items");
    return absl::StrCat(least > 0 ? absl::StrCat(",\"min", of, "\":", least) : "",
                        most < Regex::kUnbounded ? absl::StrCat(",\"max", of, "\":", most) : "");
  }

  Written WriteArray(const Case& one, int depth) {
    int64_t most = one.Most("maxItems");
    if (most > 1) RefuseUnless(one, "uniqueItems", false);
    RefuseUnless(one, "unevaluatedItems", true);
    for (const JsonNode* value : one.Values("contains")) document_.Cannot(*value);

    int64_t placed = 0;
    for (const char* keyword : {"prefixItems", "items"}) {
      for (const JsonNode* list : one.Values(keyword))
        placed = std::max(placed, std::ssize(Items(list)));
    }
    std::vector<std::string> prefix;
    Written rest;
    for (int64_t index = 0; index <= placed && index < most; ++index) {
      Written item = Write(SchemaLogic::OfItem(one, index), depth + 1);
      if (!item) {
        most = index;
      } else if (index < placed) {
        prefix.push_back(*std::move(item));
      } else {
        rest = std::move(item);
      }
    }
    if (one.Least("minItems") > most) return std::nullopt;
    return absl::StrCat(R"({"type":"array","prefixItems":[)", absl::StrJoin(prefix, ","),
                        R"(],"items":)", rest.value_or("false"),
                        Counts("Items", one.Least("minItems"), most), "}");
  }

  // In the order in which they are to be written.
  std::vector<std::string> NamesOf(const Case& one) {
    std::vector<std::string> names;
    std::set<std::string> seen;
    const auto add = [&](const std::string& name) {
      if (seen.insert(name).second) names.push_back(name);
    };
    for (const JsonNode* properties : one.Values("properties")) {
      for (const JsonNode::Member& property : Members(properties)) {
        add(property.name);
        properties_.insert(&property.node);
      }
    }
    if (properties_.size() > kMostProperties) throw SchemaError("has more than 10,000 properties");
    std::ranges::for_each(one.required, add);
    for (const auto& [name, term] : one.properties) add(name);
    return names;
  }

  Written WriteObject(const Case& one, int depth) {
    RefuseUnless(one, "unevaluatedProperties", true);
    Terms of_names;
    for (const JsonNode* schema : one.Values("propertyNames")) of_names.push_back({schema});
    const std::set<std::string> required(one.required.begin(), one.required.end());
    const std::vector<std::string> names = NamesOf(one);

    std::vector<std::string> properties;
    std::vector<std::string> quoted_required;
    for (const std::string& name : names) {
      Written value;
      if (logic_.Fits(of_names, JsonNode{name}))
        value = Write(logic_.OfProperty(one, name), depth + 1);
      if (value) properties.push_back(JsonQuoted(name) + ":" + *value);
      if (!required.contains(name)) continue;
      if (!value) return std::nullopt;
      quoted_required.push_back(JsonQuoted(name));
    }

    if (properties.size() - quoted_required.size() > kMostOptionalProperties) {
      throw SchemaError("has an object with more than 500 optional properties");
    }

    const Written others = WriteOtherKeys(one, names, of_names, depth);
    int64_t least = one.Least("minProperties");
    const int64_t most = one.Most("maxProperties");
    if (least <= std::ssize(required)) least = 0;
    if (others && least > 1) {
      document_.Cannot(*one.Values("minProperties")[0], "a repeated key could meet");
    }
    if (std::max(least, std::ssize(required)) > most ||
        (!others && least > std::ssize(properties))) {
      return std::nullopt;
    }
    return absl::StrCat(R"({"type":"object","properties":{)", absl::StrJoin(properties, ","),
                        R"(},"required":[)", absl::StrJoin(quoted_required, ","), "],",
                        others.value_or(R"("additionalProperties":false)"),
                        Counts("Properties", least, most), "}");
  }

  // The keywords that let in keys with no name of their own, if any may come.
  Written WriteOtherKeys(const Case& one, const std::vector<std::string>& names,
                         const Terms& of_names, int depth) {
    std::vector<std::string> patterns;
    bool has_patterns = false;
    std::set<std::string> seen;
    for (const JsonNode* list : one.Values("patternProperties")) {
      for (const JsonNode::Member& pattern : Members(list)) {
        const Regex* keys = document_.ReadPattern(pattern.name, pattern.node);
        if (keys == nullptr || MatchesAll(pattern.name)) continue;
        has_patterns = true;
        const auto matches = [&](const std::string& name) { return keys->Matches(name); };
        document_.Spend(names.size() * pattern.name.size());
        // XGrammar would let the pattern's value stand under a named key.
        if (!seen.insert(pattern.name).second || !of_names.empty() ||
            std::ranges::any_of(names, matches)) {
          continue;
        }
        if (const Written value = Write(OfOtherKeys(one, &pattern.name, keys), depth + 1)) {
          patterns.push_back(QuotedPattern(*keys, SpellingAt(depth + 1)) + ":" + *value);
        }
      }
    }
    if (has_patterns) {
      if (patterns.empty()) return std::nullopt;
      return absl::StrCat(R"("additionalProperties":false,"patternProperties":{)",
                          absl::StrJoin(patterns, ","), "}");
    }
    const Written value = Write(OfOtherKeys(one, nullptr, nullptr), depth + 1);
    if (!value) return std::nullopt;
    Written keys = WriteCases(of_names, kString, depth + 1);
    if (keys == kAnyString && names.empty()) return R"("additionalProperties":)" + *value;
    if (!names.empty())
      keys = keys == kAnyString ? OtherThan(names, SpellingAt(depth + 1)) : Written();
    if (!keys) return std::nullopt;
    return absl::StrCat(R"("additionalProperties":)", *value, R"(,"propertyNames":)", *keys);
  }

  // Left to XGrammar, a further key could spell a named one with an escape, and take any value.
  static Written OtherThan(const std::vector<std::string>& names, Regex::Spelling spelling) {
    size_t bytes = 0;
    for (const std::string& name : names) {
      bytes += name.size();
      if (name.size() > kLongestAvoidedName || bytes > kMostAvoidedBytes) return std::nullopt;
    }
    if (spelling != Regex::Spelling::kInJsonString) return std::nullopt;
    return absl::StrCat(R"({"type":"string","pattern":)",
                        QuotedPattern(Regex::AnyTextBut(names), spelling), "}");
  }

  static bool MatchesAll(const std::string& pattern) {
    return pattern.empty() || pattern == ".*" || pattern == "^.*$" || pattern == "^.*" ||
           pattern == ".+" || pattern == "^.+$";
  }

  // For the keys that match `pattern`, or else for those that match none. Where it is not clear
  // whether a schema applies to such a key, it is applied.
  Terms OfOtherKeys(const Case& one, const std::string* pattern, const Regex* keys) {
    Terms terms;
    for (const JsonNode* schema : one.schemas) {
      bool is_covered = false;
      for (const JsonNode::Member& other : Members(Member(*schema, "patternProperties"))) {
        const Regex* other_keys = document_.ReadPattern(other.name, other.node);
        const bool covers = other_keys == nullptr || MatchesAll(other.name) ||
                            (pattern != nullptr && other.name == *pattern);
        is_covered = is_covered || covers;
        document_.Spend(1);
        if (other_keys != nullptr &&
            (covers || (keys != nullptr && MayOverlap(*keys, *other_keys)))) {
          terms.push_back({&other.node});
        }
      }
      const JsonNode* others = Member(*schema, "additionalProperties");
      if (!is_covered && others != nullptr) terms.push_back({others});
    }
    return terms;
  }

  static bool MayOverlap(const Regex& a, const Regex& b) {
    return a.Prefix().starts_with(b.Prefix()) || b.Prefix().starts_with(a.Prefix());
  }

  SchemaDocument& document_;
  SchemaLogic logic_;
  const Style style_;
  std::map<std::pair<Terms, Regex::Spelling>, Definition> known_;
  std::vector<std::string> definitions_;
  size_t bytes_ = 0;
  std::set<const JsonNode*> properties_;
  std::set<const JsonNode*> listed_;
};

}  // namespace

absl::StatusOr<std::string> EnforceableSchema(const Pattern::Json& json) {
  if (json.schema.size() > kLargestSchema) return InvalidField(json.field, "is larger than 1 MiB");
  absl::StatusOr<JsonNode> root = ParseJson(json.schema, JsonDialect::kStrict);
  if (!root.ok()) return InvalidField(json.field, std::string(root.status().message()));
  const bool is_object = json.style != Style::kJson || Member(*root, "properties") != nullptr;
  try {
    SchemaDocument document(*std::move(root), json.strict);
    return Writer(document, json.style).WriteRoot();
  } catch (const SchemaError& error) {
    if (!json.strict) return is_object ? R"({"type":"object"})" : kAnything;
    return InvalidField(json.field, error.what());
  }
}

}  // namespace weft::constraint
