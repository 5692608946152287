#include "runtime/checkpoint/name_expression.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace weft {
namespace {

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

std::optional<NameExpression> NameExpression::Compile(const std::string& expression) {
  const std::string text = "(*LIMIT_MATCH=2000)" + expression;
  int error = 0;
  PCRE2_SIZE offset = 0;
  NameExpression compiled;
  compiled.code_ = std::shared_ptr<pcre2_code>(
      pcre2_compile(Units(text), text.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
      pcre2_code_free);
  return compiled.code_ ? std::optional(compiled) : std::nullopt;
}

std::optional<bool> NameExpression::Matches(std::string_view name) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(static_cast<const pcre2_code*>(code_.get()), Units(name),
                                 name.size(), 0, 0, match.get(), nullptr);
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) return std::nullopt;
  return result >= 0;
}

}  // namespace weft
