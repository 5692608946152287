#include "runtime/constraint/structural_tag.h"

#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/field_error.h"
#include "runtime/base/json_tree.h"
#include "runtime/constraint/regex.h"
#include "runtime/constraint/schema_writer.h"

namespace weft::constraint {
namespace {

constexpr size_t kLargestGrammar = 128 << 10;
constexpr size_t kLargestTag = 32 << 20;

struct StyleName {
  const char* name;
  const char* markers;
};

// In the order of Pattern::Json::Style.
constexpr StyleName kStyles[] = {{"json", ""},
                                 {"qwen_xml", "<parameter=</parameter>"},
                                 {"glm_xml", "<arg_key></arg_key><arg_value></arg_value>"},
                                 {"deepseek_xml", "｜DSML｜"},
                                 {"gemma", "<|\"|>"}};

// XGrammar's additions to GBNF that take a text. They have no limits, and can overflow its stack.
constexpr const char* kMacros[] = {"Regex", "Substring", "TagDispatch"};

// A comment may stand before the parenthesis.
bool Calls(std::string_view grammar, std::string_view macro) {
  for (size_t at = grammar.find(macro); at != std::string_view::npos;
       at = grammar.find(macro, at + 1)) {
    const size_t next = grammar.find_first_not_of(" \t\r\n", at + macro.size());
    if (next != std::string_view::npos && (grammar[next] == '(' || grammar[next] == '#'))
      return true;
  }
  return false;
}

class Translator {
 public:
  std::string Translate(const Pattern& pattern) {
    return status.ok() ? std::visit(*this, pattern.node) : "";
  }

  std::string operator()(const Pattern::Text& node) {
    tag.markers += node.text;
    return Format("const_string", R"("value":)" + JsonQuoted(node.text));
  }

  std::string operator()(const Pattern::Token& node) {
    tag.tokens.push_back(node.id);
    return Format("token", absl::StrCat(R"("token":)", node.id));
  }

  std::string operator()(const Pattern::FreeText& node) const {
    const auto quote = [](std::string* out, const std::string& text) { *out += JsonQuoted(text); };
    return Format("any_text", R"("excludes":[)" + absl::StrJoin(node.excluded, ",", quote) + "]");
  }

  // One character of white space at most: enough for a space after a comma or a colon, and it
  // leaves what follows that space forced.
  std::string operator()(const Pattern::Json& node) {
    const auto [entry, is_new] = schemas_.try_emplace({node.schema, node.style, node.strict});
    if (is_new) entry->second = EnforceableSchema(node);
    const absl::StatusOr<std::string>& schema = entry->second;
    status.Update(schema.status());
    tag.field = node.field;
    bytes_ += schema.value_or("").size();
    if (bytes_ > kLargestTag) {
      status.Update(InvalidField(node.field, "makes the request's schemas too large together"));
    }
    const StyleName& style = kStyles[static_cast<int>(node.style)];
    tag.markers += style.markers;
    return Format("json_schema", absl::StrCat(R"("max_whitespace_cnt":1,"style":")", style.name,
                                              R"(","json_schema":)", schema.value_or("")));
  }

  std::string operator()(const Pattern::Regex& node) {
    const absl::StatusOr<Regex> regex = Regex::Parse(node.text, /*whole=*/true);
    tag.field = node.field;
    if (!regex.ok()) {
      status = InvalidField(node.field, std::string(regex.status().message()));
      return "";
    }
    const std::string written = "(" + regex->Write(Regex::Spelling::kPlain) + ")";
    return Format("regex", R"("pattern":)" + JsonQuoted(written));
  }

  std::string operator()(const Pattern::Grammar& node) {
    if (node.text.size() > kLargestGrammar) status = InvalidField(node.field, "is over 128 KiB");
    for (const char* macro : kMacros) {
      if (Calls(node.text, macro)) {
        status = InvalidField(node.field, absl::StrCat("uses ", macro, "(), which is not GBNF"));
      }
    }
    tag.field = node.field;
    return Format("grammar", R"("syntax":"ebnf","grammar":)" + JsonQuoted(node.text));
  }

  std::string operator()(const Pattern::Sequence& node) { return List("sequence", node.parts); }
  std::string operator()(const Pattern::OneOf& node) { return List("or", node.choices); }

  std::string operator()(const Pattern::Repeat& node) {
    return Format("repeat", absl::StrCat(R"("min":0,"max":)", node.most.value_or(-1),
                                         R"(,"content":)", List("sequence", node.parts)));
  }

  StructuralTag tag;
  absl::Status status;

 private:
  static std::string Format(const char* type, const std::string& members) {
    return absl::StrCat(R"({"type":")", type, "\",", members, "}");
  }

  std::string List(const char* type, const std::vector<Pattern>& parts) {
    if (parts.empty()) return (*this)(Pattern::Text());
    const auto append = [this](std::string* out, const Pattern& part) { *out += Translate(part); };
    return Format(type, R"("elements":[)" + absl::StrJoin(parts, ",", append) + "]");
  }

  // A tool's schema comes once for each place where it may be called.
  std::map<std::tuple<std::string_view, Pattern::Json::Style, bool>, absl::StatusOr<std::string>>
      schemas_;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<StructuralTag> StructuralTag::From(const Pattern& pattern) {
  Translator translator;
  const std::string format = translator.Translate(pattern);
  if (!translator.status.ok()) return translator.status;
  translator.tag.json = R"({"type":"structural_tag","format":)" + format + "}";
  return std::move(translator.tag);
}

}  // namespace weft::constraint
