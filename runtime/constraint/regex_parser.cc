#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <stdexcept>

#include "runtime/constraint/regex.h"

namespace weft::constraint {
namespace {

using Kind = Regex::Kind;
using Ranges = Regex::Ranges;

constexpr size_t kLongestPattern = 10000;
constexpr int kDeepestGroup = 32;
constexpr int64_t kLargestCount = 1 << 20;

Ranges Tidy(Ranges ranges) {
  std::ranges::sort(ranges);
  Ranges tidy;
  for (const auto& [first, last] : ranges) {
    if (!tidy.empty() && first <= tidy.back().second + 1) {
      tidy.back().second = std::max(tidy.back().second, last);
    } else {
      tidy.emplace_back(first, last);
    }
  }
  return tidy;
}

Ranges Complement(const Ranges& ranges) {
  Ranges rest;
  char32_t next = 0;
  for (const auto& [first, last] : Tidy(ranges)) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= kLastCharacter) rest.emplace_back(next, kLastCharacter);
  return rest;
}

Regex Character(Ranges ranges) {
  return {.kind = Kind::kCharacter, .ranges = Tidy(std::move(ranges))};
}

class Parser {
 public:
  Parser(std::string_view pattern, bool whole) : text_(CodePoints(pattern)), whole_(whole) {}

  Regex ParseAll() {
    Regex regex = Choice({.opens = true, .closes = true}, 0);
    if (at_ < text_.size()) Fail("has a ) that closes nothing");
    return regex;
  }

 private:
  // Whether a part of the pattern begins and ends it, which is where an anchor has a meaning.
  struct Place {
    bool opens;
    bool closes;
  };

  [[noreturn]] static void Fail(const std::string& problem) {
    throw std::invalid_argument(problem);
  }

  char32_t Peek(size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : 0;
  }
  bool Take(char32_t wanted) {
    const bool found = at_ < text_.size() && text_[at_] == wanted;
    at_ += found ? 1 : 0;
    return found;
  }
  char32_t Next() {
    if (at_ == text_.size()) Fail("ends too early");
    return text_[at_++];
  }
  bool EndsBranch() const { return at_ == text_.size() || Peek() == '|' || Peek() == ')'; }

  Regex Choice(Place place, int depth) {
    if (depth > kDeepestGroup) Fail("nests more than 32 groups");
    Regex choice{.kind = Kind::kChoice};
    do choice.parts.push_back(Branch(place, depth));
    while (Take('|'));
    return choice.parts.size() == 1 ? std::move(choice.parts[0]) : std::move(choice);
  }

  Regex Branch(Place place, int depth) {
    Regex sequence;
    if (place.opens && Take('^')) place.opens = false;
    while (!EndsBranch()) {
      if (place.closes && Take('$')) {
        if (!EndsBranch()) Fail("has a $ before its end");
        place.closes = false;
        break;
      }
      // A group at either end may hold the anchors, as in (^a$|^b$).
      const Place inner = Peek() == '(' ? PlaceOfGroup(place, sequence.parts.empty()) : Place{};
      if (place.opens && !inner.opens && !whole_) sequence.parts.push_back(Regex::AnyText());
      sequence.parts.push_back(Quantified(Atom(inner, depth)));
      place = {.opens = false, .closes = place.closes && !inner.closes};
    }
    if ((place.opens || place.closes) && !whole_) sequence.parts.push_back(Regex::AnyText());
    return sequence;
  }

  Place PlaceOfGroup(Place outer, bool is_first) const {
    size_t end = at_;
    bool in_class = false;
    for (int open = 0; end < text_.size();) {
      const char32_t c = text_[end++];
      if (c == '\\') ++end;
      if (c == '[' || c == ']') in_class = c == '[';
      if (!in_class && c == '(') ++open;
      if (!in_class && c == ')' && --open == 0) break;
    }
    const char32_t after = end < text_.size() ? text_[end] : '|';
    const bool repeats = std::u32string_view(U"*+?{").find(after) != std::u32string_view::npos;
    return {outer.opens && is_first && !repeats, outer.closes && (after == '|' || after == ')')};
  }

  Regex Atom(Place place, int depth) {
    const char32_t c = Next();
    switch (c) {
      case '(':
        return Group(place, depth);
      case '[':
        return Character(Class());
      case '.':
        return Character(Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
      case '\\':
        return Character(Escape());
      case '^':
      case '$':
        Fail("has a ^ or a $ in its middle");
      case '*':
      case '+':
      case '?':
        Fail("has a quantifier that follows nothing");
      default:
        return Character({{c, c}});
    }
  }

  Regex Group(Place place, int depth) {
    if (Take('?') && !Take(':')) {
      Take('P');
      if (!Take('<') || Peek() == '=' || Peek() == '!') Fail("has a lookaround or a flag");
      while (Next() != '>') continue;
    }
    Regex inside = Choice(place, depth + 1);
    if (!Take(')')) Fail("has a ( that is never closed");
    return inside;
  }

  Ranges Class() {
    const bool negated = Take('^');
    const auto member = [this] {
      const char32_t c = Next();
      return c == '\\' ? Escape() : Ranges{{c, c}};
    };
    const auto is_single = [](const Ranges& r) {
      return r.size() == 1 && r[0].first == r[0].second;
    };
    Ranges ranges;
    while (!Take(']')) {
      Ranges next = member();
      if (is_single(next) && Peek() == '-' && Peek(1) != ']' && Take('-')) {
        const Ranges last = member();
        if (!is_single(last)) {
          next.emplace_back('-', '-');
          next.insert(next.end(), last.begin(), last.end());
        } else {
          if (last[0].first < next[0].first) Fail("has a range that runs backwards");
          next[0].second = last[0].first;
        }
      }
      ranges.insert(ranges.end(), next.begin(), next.end());
    }
    if (negated) ranges = Complement(ranges);
    if (ranges.empty()) Fail("has a class with no characters");
    return ranges;
  }

  Ranges Escape() {
    const char32_t c = Next();
    const char32_t lower = c | 0x20;
    if (c < 0x80 && (lower == 'd' || lower == 'w' || lower == 's')) {
      Ranges ranges = lower == 'd'   ? Ranges{{'0', '9'}}
                      : lower == 'w' ? Ranges{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}
                                     : Ranges{{'\t', '\r'}, {' ', ' '}};
      if (c == lower) return ranges;
      // Dialects differ on the rarer spaces, so neither \s nor \S has them.
      if (lower == 's') {
        ranges.insert(ranges.end(), {{0x1C, 0x1F},
                                     {0x85, 0x85},
                                     {0xA0, 0xA0},
                                     {0x1680, 0x1680},
                                     {0x2000, 0x200A},
                                     {0x2028, 0x2029},
                                     {0x202F, 0x202F},
                                     {0x205F, 0x205F},
                                     {0x3000, 0x3000},
                                     {0xFEFF, 0xFEFF}});
      }
      return Complement(ranges);
    }
    char32_t meant = c;
    if (const size_t control = std::u32string_view(U"tnvfr").find(c); control < 5) {
      meant = '\t' + control;
    } else if (c == 'x' || c == 'u') {
      meant = Hexadecimal(c == 'x' ? 2 : 4);
      if (meant >= 0xD800 && meant <= 0xDFFF) Fail("has a surrogate; write the character itself");
    } else if (c < 0x80 && std::isalnum(static_cast<int>(c)) != 0) {
      Fail(std::string("has the escape \\") + static_cast<char>(c));
    }
    return {{meant, meant}};
  }

  char32_t Hexadecimal(int digits) {
    char32_t value = 0;
    for (int i = 0; i < digits; ++i) {
      const size_t digit = std::u32string_view(U"0123456789abcdef").find(Next() | 0x20);
      if (digit >= 16) Fail("has a \\x or a \\u without its digits");
      value = 16 * value + static_cast<char32_t>(digit);
    }
    return value;
  }

  std::optional<int64_t> Number() {
    std::optional<int64_t> number;
    while (Peek() >= '0' && Peek() <= '9') {
      number = 10 * number.value_or(0) + (Next() - '0');
      if (number > kLargestCount) Fail("repeats something more than 1,048,576 times");
    }
    return number;
  }

  Regex Quantified(Regex atom) {
    Regex repeat{.kind = Kind::kRepeat, .most = Regex::kUnbounded};
    if (Take('+')) {
      repeat.least = 1;
    } else if (Take('?')) {
      repeat.most = 1;
    } else if (Peek() == '{' && Peek(1) >= '0' && Peek(1) <= '9' && Take('{')) {
      repeat.least = *Number();
      repeat.most = Take(',') ? Number().value_or(Regex::kUnbounded) : repeat.least;
      if (!Take('}') || repeat.most < repeat.least) Fail("has a malformed count in braces");
    } else if (!Take('*')) {
      return atom;
    }
    Take('?');  // A lazy quantifier matches the same texts.
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  const std::u32string text_;
  const bool whole_;
  size_t at_ = 0;
};

}  // namespace

std::u32string CodePoints(std::string_view text) {
  std::u32string points;
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t size =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &point);
    points.push_back(size > 0 ? point : 0xFFFD);
    text.remove_prefix(std::max<utf8proc_ssize_t>(size, 1));
  }
  return points;
}

Regex Regex::AnyText() {
  return {.kind = Kind::kRepeat, .parts = {Character({{0, kLastCharacter}})}, .most = kUnbounded};
}

absl::StatusOr<Regex> Regex::Parse(std::string_view pattern, bool whole) {
  if (pattern.size() > kLongestPattern) return absl::InvalidArgumentError("is over 10,000 bytes");
  try {
    return Parser(pattern, whole).ParseAll();
  } catch (const std::invalid_argument& problem) {
    return absl::InvalidArgumentError(problem.what());
  }
}

}  // namespace weft::constraint
