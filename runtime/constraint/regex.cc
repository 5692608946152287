#include "runtime/constraint/regex.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/constraint/checkpoint.h"

namespace weft::constraint {
namespace {

using Kind = Regex::Kind;
using Ranges = Regex::Ranges;
using Places = std::set<size_t>;

// Comparing costs at most this many steps, after which a text counts as no match.
constexpr int kMostMatchingSteps = 1 << 16;

bool Has(const Ranges& ranges, char32_t c) {
  return std::ranges::any_of(ranges, [c](const auto& r) { return r.first <= c && c <= r.second; });
}

// Where a match may end, given where it may begin.
Places Advance(const Regex& regex, const std::u32string& text, Places from, int& steps) {
  Places to;
  steps += static_cast<int>(from.size());
  CountSteps(1 + std::ssize(from));
  if (from.empty() || steps > kMostMatchingSteps) return to;
  switch (regex.kind) {
    case Kind::kCharacter:
      for (const size_t at : from) {
        if (at < text.size() && Has(regex.ranges, text[at])) to.insert(at + 1);
      }
      return to;
    case Kind::kSequence:
      for (const Regex& part : regex.parts) from = Advance(part, text, std::move(from), steps);
      return from;
    case Kind::kChoice:
      for (const Regex& part : regex.parts) to.merge(Advance(part, text, from, steps));
      return to;
    case Kind::kRepeat:
      for (int64_t count = 0; count <= regex.most && !from.empty(); ++count) {
        if (count >= regex.least)
          std::erase_if(from, [&](size_t at) { return !to.insert(at).second; });
        from = Advance(regex.parts[0], text, std::move(from), steps);
      }
  }
  return to;
}

int64_t Length(const Regex& regex, bool longest) {
  CountSteps(1);
  if (regex.kind == Kind::kCharacter) return 1;
  int64_t length = regex.kind == Kind::kChoice && !longest ? Regex::kUnbounded : 0;
  for (const Regex& part : regex.parts) {
    const int64_t own = Length(part, longest);
    length = regex.kind != Kind::kChoice ? length + own
             : longest                   ? std::max(length, own)
                                         : std::min(length, own);
  }
  if (regex.kind == Kind::kRepeat) length *= longest ? regex.most : regex.least;
  return std::min(length, Regex::kUnbounded);
}

bool Lengthen(Regex& regex, int64_t least) {
  const int64_t lacking = least - regex.shortest();
  if (lacking <= 0) return true;
  if (regex.kind == Kind::kChoice) {
    std::erase_if(regex.parts, [&](Regex& part) { return !Lengthen(part, least); });
    return !regex.parts.empty();
  }
  if (regex.kind == Kind::kRepeat) {
    const int64_t each = regex.parts[0].shortest();
    return each > 0 && (regex.least = (least + each - 1) / each) <= regex.most;
  }
  const auto roomiest = std::ranges::max_element(
      regex.parts, {}, [](const Regex& part) { return part.longest() - part.shortest(); });
  return roomiest != regex.parts.end() && Lengthen(*roomiest, roomiest->shortest() + lacking);
}

bool Shorten(Regex& regex, int64_t most) {
  if (regex.longest() <= most) return true;
  if (regex.shortest() > most) return false;
  if (regex.kind == Kind::kChoice) {
    std::erase_if(regex.parts, [&](Regex& part) { return !Shorten(part, most); });
    return !regex.parts.empty();
  }
  if (regex.kind == Kind::kRepeat) {
    Regex& part = regex.parts[0];
    if (part.shortest() > most) return regex.most = 0, true;
    if (!Shorten(part, most / std::max<int64_t>(regex.least, 1))) return false;
    regex.most = std::min(regex.most, most / std::max<int64_t>(part.longest(), 1));
    return true;
  }
  // The parts share what there is to spare, and those that need least are served first.
  std::vector<std::pair<int64_t, Regex*>> needs;
  needs.reserve(regex.parts.size());
  for (Regex& part : regex.parts) needs.emplace_back(part.longest() - part.shortest(), &part);
  std::ranges::sort(needs);
  int64_t spare = most - regex.shortest();
  for (int64_t left = std::ssize(needs); const auto& [need, part] : needs) {
    const int64_t shortest = part->shortest();
    if (!Shorten(*part, shortest + spare / left--)) return false;
    spare -= part->longest() - shortest;
  }
  return true;
}

Ranges Without(const Ranges& ranges, char32_t first, char32_t last) {
  Ranges rest;
  for (const auto& [low, high] : ranges) {
    if (low < first) rest.emplace_back(low, std::min<char32_t>(high, first - 1));
    if (high > last) rest.emplace_back(std::max<char32_t>(low, last + 1), high);
  }
  return rest;
}

using Rests = std::vector<std::u32string_view>;

// The texts that follow one of `rests` for a while, and then either turn off with one more
// character, or stop short.
Regex Departures(const Rests& rests, bool turn_off) {
  std::map<char32_t, Rests> onward;
  bool is_whole = false;
  for (const std::u32string_view rest : rests) {
    is_whole = is_whole || rest.empty();
    if (!rest.empty()) onward[rest[0]].push_back(rest.substr(1));
  }
  Regex choice{.kind = Kind::kChoice};
  Ranges others = {{0, kLastCharacter}};
  for (const auto& [c, further] : onward) {
    others = Without(others, c, c);
    Regex tail = Departures(further, turn_off);
    if (tail.parts.empty()) continue;
    choice.parts.push_back({.parts = {{Kind::kCharacter, {{c, c}}}, std::move(tail)}});
  }
  if (turn_off) choice.parts.push_back({Kind::kCharacter, others});
  if (!turn_off && !is_whole) choice.parts.emplace_back();
  return choice;
}

// Even a letter is escaped, so that nothing can be taken for syntax. XGrammar writes the class out
// again in its own way, where a first ^ would negate it and a digit would join a \x before it.
std::string WriteClass(const Ranges& ranges) {
  const auto escape = [](uint32_t c) { return absl::StrFormat("\\U%08X", c); };
  if (ranges.size() == 1 && ranges[0].first == ranges[0].second) return escape(ranges[0].first);
  for (size_t i = 0; i < ranges.size(); ++i) {
    const bool negates = i == 0 && ranges[0].first == '^';
    const bool joins = i > 0 && ranges[i - 1].second < ' ' && ranges[i].first < 0x80 &&
                       absl::ascii_isxdigit(static_cast<unsigned char>(ranges[i].first));
    if (!negates && !joins) continue;
    const char32_t split = negates ? '^' : ' ';
    return absl::StrCat("(", WriteClass(Without(ranges, split + 1, kLastCharacter)), "|",
                        WriteClass(Without(ranges, 0, split)), ")");
  }
  std::string text = "[";
  for (const auto& [first, last] : ranges) {
    absl::StrAppend(&text, escape(first), last == first ? "" : "-" + escape(last));
  }
  return text + "]";
}

std::string WriteCharacter(Ranges ranges, Regex::Spelling spelling) {
  const bool is_literal = ranges.size() == 1 && ranges[0].first == ranges[0].second;
  if (spelling == Regex::Spelling::kBetweenTags && !is_literal) ranges = Without(ranges, '<', '<');
  if (spelling != Regex::Spelling::kInJsonString) return WriteClass(ranges);

  std::vector<std::string> ways;
  Ranges letters;
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    if (Has(ranges, kEscaped[i])) letters.emplace_back(kLetters[i], kLetters[i]);
  }
  const Ranges plain = Without(Without(Without(ranges, 0, 0x1F), '"', '"'), '\\', '\\');
  const std::string backslash = WriteClass({{'\\', '\\'}});
  if (!plain.empty()) ways.push_back(WriteClass(plain));
  if (!letters.empty()) ways.push_back(backslash + WriteClass(letters));
  if (ways.empty()) return absl::StrFormat("(%su%04x)", backslash, uint32_t{ranges[0].first});
  return letters.empty() ? ways[0] : absl::StrCat("(", absl::StrJoin(ways, "|"), ")");
}

}  // namespace

Regex Regex::AnyTextBut(const std::vector<std::string>& texts) {
  std::vector<std::u32string> points(texts.size());
  std::ranges::transform(texts, points.begin(), CodePoints);
  const Rests rests(points.begin(), points.end());
  Regex choice = Departures(rests, /*turn_off=*/false);
  choice.parts.push_back({.parts = {Departures(rests, /*turn_off=*/true), AnyText()}});
  return choice;
}

bool Regex::Matches(std::string_view text) const {
  const std::u32string points = CodePoints(text);
  int steps = 0;
  return Advance(*this, points, {0}, steps).contains(points.size());
}

int64_t Regex::shortest() const { return Length(*this, /*longest=*/false); }
int64_t Regex::longest() const { return Length(*this, /*longest=*/true); }

std::u32string Regex::Prefix() const {
  std::u32string prefix;
  if (kind != Kind::kSequence) return prefix;
  for (const Regex& part : parts) {
    if (part.ranges.size() != 1 || part.ranges[0].first != part.ranges[0].second) break;
    prefix += part.ranges[0].first;
  }
  return prefix;
}

bool Regex::Confine(int64_t least_length, int64_t most_length) {
  return Lengthen(*this, least_length) && Shorten(*this, most_length) && shortest() >= least_length;
}

std::string Regex::Write(Spelling spelling) const {
  if (kind == Kind::kCharacter) return WriteCharacter(ranges, spelling);
  std::vector<std::string> written;
  for (const Regex& part : parts) {
    std::string text = part.Write(spelling);
    if (!text.empty() || kind == Kind::kChoice) written.push_back(std::move(text));
  }
  if (kind == Kind::kSequence) return absl::StrJoin(written, "");
  if (written.empty() || longest() == 0) return "";
  if (kind == Kind::kChoice) return absl::StrCat("(", absl::StrJoin(written, "|"), ")");
  const std::string item =
      parts[0].kind == Kind::kCharacter ? written[0] : absl::StrCat("(", written[0], ")");
  if (most < kUnbounded) return absl::StrCat(item, "{", least, ",", most, "}");
  return least == 0 ? item + "*" : absl::StrCat(item, "{", least, ",}");
}

}  // namespace weft::constraint
