#include "runtime/checkpoint/module_patterns.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_replace.h"
#include "runtime/checkpoint/text_model.h"

namespace weft {
namespace {

// Both bound the time that matching takes. Real settings have a few expressions for each layer.
constexpr size_t kMostExpressions = 4096;
constexpr std::string_view kStepLimit = "(*LIMIT_MATCH=2000)";

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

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
  const std::string text = std::string(kStepLimit) + expression;
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(Units(text), text.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
      pcre2_code_free);
  if (code == nullptr) return;
  expressions_.emplace_back([code](std::string_view name) {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    return pcre2_match(code.get(), Units(name), name.size(), 0, 0, match.get(), nullptr) >= 0;
  });
}

bool ModulePatterns::MatchStored(const std::string& name) const {
  const std::string parts = name + ".";
  for (size_t start = 0; start < parts.size(); start = parts.find('.', start) + 1) {
    for (size_t end = parts.find('.', start); end != parts.npos; end = parts.find('.', end + 1)) {
      if (names_.contains(std::string_view(parts).substr(start, end - start))) return true;
    }
  }
  return std::ranges::any_of(expressions_, [&](const auto& matches) { return matches(name); });
}

bool ModulePatterns::Match(std::string_view module) const {
  return std::ranges::any_of(StoredNamesOf(module),
                             [this](const std::string& name) { return MatchStored(name); });
}

}  // namespace weft
