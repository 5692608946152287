// Regular expressions as JSON Schema has them, without what no grammar can express: lookarounds,
// back references and word boundaries. XGrammar passes over some syntax with a warning, and knows
// nothing of JSON's escapes, so it is given only what is written out here.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::constraint {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

std::u32string CodePoints(std::string_view text);

struct Regex {
  enum class Kind { kCharacter, kSequence, kChoice, kRepeat };
  using Ranges = std::vector<std::pair<char32_t, char32_t>>;  // Sorted and apart; ends included.

  static constexpr int64_t kUnbounded = int64_t{1} << 30;

  // Unless `whole`, the pattern may match anywhere in a text, except where it has ^ or $. An
  // error's message is a sentence with no subject.
  static absl::StatusOr<Regex> Parse(std::string_view pattern, bool whole);
  static Regex AnyText();
  static Regex AnyTextBut(const std::vector<std::string>& texts);

  bool Matches(std::string_view text) const;
  // In characters. The longest may be kUnbounded.
  int64_t shortest() const;
  int64_t longest() const;
  // What every match begins with.
  std::u32string Prefix() const;

  // Narrows it so that every match has a length in that range. False if it finds no way to.
  bool Confine(int64_t least_length, int64_t most_length);

  // How the matches are to appear in a reply.
  enum class Spelling {
    kPlain,
    kInJsonString,
    kBetweenTags,  // Only a literal < may stand for one, so that the closing tag ends the text.
  };
  std::string Write(Spelling spelling) const;

  Kind kind = Kind::kSequence;
  Ranges ranges;             // Of a character.
  std::vector<Regex> parts;  // A repeat has one.
  int64_t least = 0;         // Of a repeat, as is the next.
  int64_t most = 0;
};

}  // namespace weft::constraint
