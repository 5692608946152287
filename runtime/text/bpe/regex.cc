#include "runtime/text/bpe/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <string>

#include "runtime/base/utf8.h"

namespace weft::bpe {
namespace {

// PCRE2 counts U+180E as white space. Oniguruma, like Unicode since 6.3, does not.
std::string SpellOutWhiteSpace(std::string_view pattern) {
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  std::string result;
  bool in_class = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view item = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    i += item.size() - 1;
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == "\\s") {
      result += in_class ? spaces : "[" + spaces + "]";
    } else if (item == "\\S" && !in_class) {
      result += "[^" + spaces + "]";
    } else {
      result += item;
    }
  }
  return result;
}

absl::Status Failure(const std::string& what, int code) {
  std::array<PCRE2_UCHAR, 160> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return absl::InvalidArgumentError(what + ": " + reinterpret_cast<const char*>(message.data()));
}

PCRE2_SPTR Bytes(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

// Kept for each thread, since a text may be searched in as many parts as it has words.
struct MatchState {
  MatchState() {
    if (data == nullptr || context == nullptr) throw std::bad_alloc();
  }
  MatchState(const MatchState&) = delete;
  ~MatchState() {
    pcre2_match_data_free(data);
    pcre2_match_context_free(context);
  }

  pcre2_match_data* data = pcre2_match_data_create(1, nullptr);
  pcre2_match_context* context = pcre2_match_context_create(nullptr);
};

}  // namespace

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern) {
  return Compile(SpellOutWhiteSpace(pattern),
                 PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
}

absl::StatusOr<Regex> Regex::Literal(std::string_view text) { return Compile(text, PCRE2_LITERAL); }

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern, unsigned options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(Bytes(pattern), pattern.size(), options | PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) return Failure("a pattern cannot be compiled", error);
  // Where executable memory is forbidden this fails, and PCRE2 interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  Regex regex;
  regex.code_.reset(code, pcre2_code_free);
  return regex;
}

absl::Status Regex::ForEachMatch(std::string_view text,
                                 absl::FunctionRef<void(size_t, size_t)> visit) const {
  thread_local MatchState state;
  const auto match = [&](size_t from, uint32_t options) {
    pcre2_set_match_limit(state.context, std::min<size_t>(100'000 + 32 * text.size(), UINT32_MAX));
    return pcre2_match(code_.get(), Bytes(text), text.size(), from, options | PCRE2_NO_UTF_CHECK,
                       state.data, state.context);
  };
  size_t last_end = std::string_view::npos;
  for (size_t from = 0;;) {
    int result = match(from, 0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = match(from, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) return Failure("the tokenizer's pattern fails on this text", result);
    const size_t begin = pcre2_get_ovector_pointer(state.data)[0];
    const size_t end = pcre2_get_ovector_pointer(state.data)[1];
    if (end != last_end) visit(begin, end);
    if (end == text.size()) break;
    from = end > from ? end : from + FirstChar(text.substr(from)).size;
    last_end = end;
  }
  return absl::OkStatus();
}

}  // namespace weft::bpe
