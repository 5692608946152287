// A reply is read as symbols: its characters, and among them its special tokens. So a marker that
// is a special token is not found in text that only spells it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/chat/reply_syntax.h"
#include "runtime/text/tokenizer.h"

namespace weft {

using Symbols = std::u32string;
using SymbolView = std::u32string_view;

// A character is its code point. All other symbols come after the last of those.
inline constexpr char32_t kEndOfReply = 0x110000;
inline constexpr char32_t kGap = 0x110001;          // In a marker: a little white space, or none.
inline constexpr char32_t kIdCharacter = 0x110002;  // In a marker: any letter or digit.
inline constexpr char32_t kFirstToken = 0x110003;   // Plus the token's id.

inline bool IsCharacter(char32_t symbol) { return symbol < kEndOfReply; }
inline bool IsBlank(char32_t symbol) {
  return SymbolView(U" \t\r\n").find(symbol) != SymbolView::npos;
}

// `text` is valid UTF-8.
void AppendCharacters(std::string_view text, Symbols& symbols);
// Leaves out all but characters.
std::string CharactersOf(SymbolView symbols);

// Whether a text starts with something.
struct Match {
  enum class Verdict { kNo, kUndecided, kYes };

  bool found() const { return verdict == Verdict::kYes; }
  bool undecided() const { return verdict == Verdict::kUndecided; }

  Verdict verdict = Verdict::kNo;
  size_t length = 0;
};

// A fixed piece of a reply's syntax, in each of its spellings. One with none is never found.
class Marker {
 public:
  enum class Spacing { kExact, kLoose };  // The second reads spaces and # as CallSyntax says.

  Marker() = default;
  // What `spellings` view must outlive it. With no `tokenizer`, nothing is a special token.
  Marker(const Spellings& spellings, Spacing spacing, const Tokenizer* tokenizer);

  // Takes on the spellings of `other` too.
  void Add(const Marker& other);

  // Finds the longest spelling. Once that is decided, no more text can change the answer.
  Match AtStartOf(SymbolView text) const;

  const std::vector<Symbols>& spellings() const { return spellings_; }
  // The same as they were given, with special tokens spelled out.
  const Spellings& texts() const { return texts_; }
  // The special tokens in them, spelled out.
  const Spellings& special_tokens() const { return special_tokens_; }

 private:
  std::vector<Symbols> spellings_;
  Spellings texts_;
  Spellings special_tokens_;
};

}  // namespace weft
