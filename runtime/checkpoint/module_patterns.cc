#include "runtime/checkpoint/module_patterns.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_replace.h"
#include "runtime/checkpoint/text_model.h"

namespace weft {
namespace {

// It bounds the time that matching takes. Real settings have a few expressions for each layer.
constexpr size_t kMostExpressions = 4096;

}  // namespace

void ModulePatterns::AddName(const std::string& name) {
  if (name.find('*') == std::string::npos) {
    names_.insert(name);
  } else {
    // Some tools mean a shell's pattern, and others an expression. This reads both.
    AddExpression(absl::StrReplaceAll(name, {{".*", ".*"}, {"*", ".*"}}) + R"((\.|$))");
  }
}

void ModulePatterns::AddExpression(const std::string& expression) {
  if (expressions_.size() == kMostExpressions) return;
  if (auto compiled = NameExpression::Compile(expression)) expressions_.push_back(*compiled);
}

bool ModulePatterns::MatchStored(const std::string& name) const {
  const std::string parts = name + ".";
  for (size_t start = 0; start < parts.size(); start = parts.find('.', start) + 1) {
    for (size_t end = parts.find('.', start); end != parts.npos; end = parts.find('.', end + 1)) {
      if (names_.contains(std::string_view(parts).substr(start, end - start))) return true;
    }
  }
  return std::ranges::any_of(expressions_, [&](const NameExpression& expression) {
    return expression.Matches(name).value_or(false);
  });
}

bool ModulePatterns::Match(std::string_view module) const {
  return std::ranges::any_of(StoredNamesOf(module),
                             [this](const std::string& name) { return MatchStored(name); });
}

}  // namespace weft
