#include "runtime/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <utility>

#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/strings.h"

namespace weft::jinja {
namespace {

using Kind = Token::Kind;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

bool IsNameCharacter(char c) {
  return IsDigit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Every kind of line end becomes \n, and the file's last one is dropped.
std::string UnifyLineEnds(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Token> Run() {
    while (!rest_.empty()) {
      size_t open = rest_.find('{');
      while (open != kNowhere && !OpensTag(rest_.substr(open))) open = rest_.find('{', open + 1);
      TakeText(open);
      if (!rest_.empty()) TakeTag();
    }
    Emit(Kind::kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  static bool OpensTag(std::string_view text) {
    return text.starts_with("{{") || text.starts_with("{%") || text.starts_with("{#");
  }

  // The rest of `text` from the closing mark on, if it opens with {% word %}.
  static std::optional<std::string_view> MatchBareTag(std::string_view text,
                                                      std::string_view word) {
    if (!text.starts_with("{%")) return std::nullopt;
    text.remove_prefix(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2);
    text = StripLeft(text);
    if (!text.starts_with(word)) return std::nullopt;
    text = StripLeft(text.substr(word.size()));
    const bool closes =
        text.starts_with("%}") || text.starts_with("-%}") || text.starts_with("+%}");
    return closes ? std::optional(text) : std::nullopt;
  }

  char Peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  void SkipTo(std::string_view rest) { Take(rest_.size() - rest.size()); }

  void Emit(Kind kind, std::string_view text, Value value = {}) {
    tokens_.push_back({kind, line_, std::string(text), std::move(value)});
  }

  // Takes the text before a tag, less what the tag strips.
  void TakeText(size_t size) {
    const bool starts_line = at_line_start_;
    std::string_view text = Take(size);
    if (Peek(2) == '-') {
      text = StripRight(text);
    } else if (!rest_.empty() && Peek(1) != '{' && Peek(2) != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      if ((line_start > 0 || starts_line) && StripLeft(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) Emit(Kind::kText, text);
  }

  // Takes a closing mark if one is next, and the white space that it strips.
  bool TakeClose(std::string_view mark, bool trims_line_end) {
    const char sign = Peek(0) == '-' || (Peek(0) == '+' && mark != "}}") ? Peek(0) : '\0';
    const size_t start = sign == '\0' ? 0 : 1;
    if (!rest_.substr(start).starts_with(mark)) return false;
    Take(start + mark.size());
    if (sign == '-') SkipTo(StripLeft(rest_));
    if (sign == '\0' && trims_line_end && Peek(0) == '\n') Take(1);
    return true;
  }

  void TakeTag() {
    if (const auto close = MatchBareTag(rest_, "raw")) return TakeRaw(*close);
    const char kind = Peek(1);
    Take(Peek(2) == '-' || Peek(2) == '+' ? 3 : 2);
    if (kind == '#') return TakeComment();
    Emit(kind == '{' ? Kind::kPrintBegin : Kind::kTagBegin, kind == '{' ? "{{" : "{%");
    const std::string_view mark = kind == '{' ? "}}" : "%}";
    for (int brackets = 0;;) {
      SkipTo(StripLeft(rest_));
      if (rest_.empty()) throw Error("'" + std::string(mark) + "' is missing");
      if (brackets <= 0 && TakeClose(mark, kind == '%')) return Emit(Kind::kClose, mark);
      if (Peek(0) == '{') ++brackets;
      if (Peek(0) == '}') --brackets;
      TakeToken();
    }
  }

  void TakeComment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) throw Error("'#}' is missing");
    Take(end > 0 && (Peek(end - 1) == '-' || Peek(end - 1) == '+') ? end - 1 : end);
    TakeClose("#}", /*trims_line_end=*/true);
  }

  void TakeRaw(std::string_view close) {
    SkipTo(close);
    TakeClose("%}", /*trims_line_end=*/false);
    for (size_t at = rest_.find("{%"); at != kNowhere; at = rest_.find("{%", at + 1)) {
      if (const auto end = MatchBareTag(rest_.substr(at), "endraw")) {
        TakeText(at);
        SkipTo(*end);
        TakeClose("%}", /*trims_line_end=*/true);
        return;
      }
    }
    throw Error("'endraw' is missing");
  }

  void TakeToken() {
    if (IsDigit(Peek(0))) return TakeNumber();
    if (Peek(0) == '\'' || Peek(0) == '"') return TakeString();
    if (IsNameCharacter(Peek(0))) {
      return Emit(Kind::kName,
                  Take(std::ranges::find_if_not(rest_, IsNameCharacter) - rest_.begin()));
    }
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest_.starts_with(symbol)) return Emit(Kind::kSymbol, Take(2));
    }
    Emit(Kind::kSymbol, Take(FirstChar(rest_).size));
  }

  void TakeNumber() {
    const auto skip_digits = [&](size_t at) {
      while (IsDigit(Peek(at)) || (Peek(at) == '_' && IsDigit(Peek(at + 1)))) ++at;
      return at;
    };
    const size_t whole = skip_digits(0);
    size_t end = whole;
    if (tokens_.back().text != ".") {  // In `a.0.1` each number is an index.
      if (Peek(end) == '.' && IsDigit(Peek(end + 1))) end = skip_digits(end + 1);
      const size_t exponent = end + (Peek(end + 1) == '-' || Peek(end + 1) == '+' ? 2 : 1);
      if ((Peek(end) == 'e' || Peek(end) == 'E') && IsDigit(Peek(exponent))) {
        end = skip_digits(exponent);
      }
    }
    std::string digits(Take(end));
    std::erase(digits, '_');
    const auto parse = [&](auto number) {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
        throw Error("a number is out of range");
      }
      return number;
    };
    Emit(Kind::kLiteral, digits,
         end == whole ? Value::Integer(parse(int64_t{})) : Value::Float(parse(double{})));
  }

  void TakeString() {
    const char quote = Take(1)[0];
    std::string text;
    while (Peek(0) != quote) {
      if (rest_.empty()) throw Error("a string has no end");
      const char c = Take(1)[0];
      if (c == '\\') {
        TakeEscape(text);
      } else {
        text += c;
      }
    }
    Take(1);
    Emit(Kind::kLiteral, "a string", Value::String(text));
  }

  // Python's escapes. One that it does not know keeps its backslash.
  void TakeEscape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const char letter = Peek(0);
    uint32_t code = 0;
    if (const size_t index = kLetters.find(letter); index != kNowhere) {
      Take(1);
      text += kMeanings[index];
    } else if (letter == '\n') {
      Take(1);
    } else if (letter >= '0' && letter <= '7') {
      const std::string_view digits = rest_.substr(0, 3);
      Take(std::from_chars(digits.data(), digits.data() + digits.size(), code, 8).ptr -
           digits.data());
      AppendUtf8(code, text);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const size_t size = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      const std::string_view digits = Take(1 + size).substr(1);
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
      if (end - digits.data() != size || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
        throw Error("a string has an escape that is no character");
      }
      AppendUtf8(code, text);
    } else {
      text += '\\';
    }
  }

  std::string_view rest_;
  int& line_;
  bool at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source, int& line) {
  const std::string text = UnifyLineEnds(source);
  return Lexer(text, line).Run();
}

}  // namespace weft::jinja
