#include "tests/gpusim/ptx/lexer.h"

#include <algorithm>
#include <string>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

bool IsWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '$' || c == '%' || c == '.';
}

size_t Through(std::string_view text, std::string_view mark) {
  const size_t at = text.find(mark, 1);
  return at == std::string_view::npos ? text.size() : at + mark.size();
}

size_t TokenLength(std::string_view text) {
  if (text.empty()) return 0;
  if (text[0] == '"') return Through(text, "\"");
  size_t length = 0;
  while (length < text.size()) {
    if (IsWordCharacter(text[length])) {
      ++length;
    } else if (text.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  return std::max<size_t>(length, 1);
}

}  // namespace

void Lexer::SkipSpaceAndComments() {
  while (!rest_.empty()) {
    if (rest_[0] <= ' ') {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("//")) {
      rest_.remove_prefix(Through(rest_, "\n"));
    } else if (rest_.starts_with("/*")) {
      rest_.remove_prefix(Through(rest_, "*/"));
    } else {
      return;
    }
  }
}

std::string_view Lexer::Take() {
  const std::string_view taken = next_;
  SkipSpaceAndComments();
  next_ = rest_.substr(0, TokenLength(rest_));
  rest_.remove_prefix(next_.size());
  return taken;
}

bool Lexer::TakeIf(std::string_view token) {
  if (next_ != token) return false;
  Take();
  return true;
}

void Lexer::Expect(std::string_view token) {
  if (TakeIf(token)) return;
  Fail(FaultKind::kUnsupported, "expected '%s' in the PTX before: %s%s", std::string(token).c_str(),
       std::string(next_).c_str(), std::string(rest_.substr(0, 60)).c_str());
}

std::string_view Lexer::TakeEnclosed(std::string_view open, std::string_view close) {
  const char* const begin = next_.data();
  for (int depth = 0; !next_.empty() && (next_ != close || depth > 0); Take()) {
    depth += (next_ == open) - (next_ == close);
  }
  const std::string_view enclosed(begin, next_.data() - begin);
  Expect(close);
  return enclosed;
}

}  // namespace weft::gpusim
