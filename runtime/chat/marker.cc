#include "runtime/chat/marker.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "runtime/base/utf8.h"

namespace weft {
namespace {

using Verdict = Match::Verdict;

// Bounds what is held back, and looked at again, while a marker is undecided.
constexpr size_t kLongestGap = 16;

void ReplaceSpecialTokens(std::string_view spelling, const Tokenizer& tokenizer, Symbols& symbols,
                          Spellings& replaced) {
  const auto ids = tokenizer.Encode(spelling, /*add_special_tokens=*/false);
  for (const int32_t id : ids.value_or(std::vector<int32_t>())) {
    if (!tokenizer.IsSpecial(id)) continue;
    std::string_view bytes = tokenizer.TokenBytes(id);
    // A normalizer may have put a space before it.
    if (bytes.starts_with(' ')) bytes.remove_prefix(1);
    if (bytes.empty() || FindInvalidUtf8(bytes)) continue;
    Symbols token;
    AppendCharacters(bytes, token);
    const size_t at = symbols.find(token);
    if (at == Symbols::npos) continue;
    symbols.replace(at, token.size(), 1, kFirstToken + id);
    replaced.push_back(bytes);
  }
}

bool Fits(char32_t wanted, char32_t symbol) {
  return wanted == kIdCharacter ? symbol < 0x80 && absl::ascii_isalnum(symbol) : wanted == symbol;
}

Match MatchSpelling(SymbolView spelling, SymbolView text) {
  size_t at = 0;
  for (const char32_t wanted : spelling) {
    if (wanted == kGap) {
      const size_t end = std::min(at + kLongestGap, text.size());
      while (at < end && IsBlank(text[at])) ++at;
    }
    if (at == text.size()) return {Verdict::kUndecided};
    if (wanted != kGap && !Fits(wanted, text[at++])) return {};
  }
  return {Verdict::kYes, at};
}

}  // namespace

void AppendCharacters(std::string_view text, Symbols& symbols) {
  while (!text.empty()) {
    const Utf8Char first = FirstChar(text);
    symbols += first.code;
    text.remove_prefix(first.size);
  }
}

std::string CharactersOf(SymbolView symbols) {
  std::string text;
  for (const char32_t symbol : symbols) {
    if (IsCharacter(symbol)) AppendUtf8(symbol, text);
  }
  return text;
}

Marker::Marker(const Spellings& spellings, Spacing spacing, const Tokenizer* tokenizer)
    : texts_(spellings) {
  for (const std::string_view spelling : spellings) {
    Symbols& symbols = spellings_.emplace_back();
    AppendCharacters(spelling, symbols);
    if (tokenizer != nullptr) ReplaceSpecialTokens(spelling, *tokenizer, symbols, special_tokens_);
    if (spacing == Spacing::kExact) continue;
    std::ranges::replace_if(symbols, IsBlank, kGap);
    std::ranges::replace(symbols, U'#', kIdCharacter);
  }
}

void Marker::Add(const Marker& other) {
  spellings_.insert(spellings_.end(), other.spellings_.begin(), other.spellings_.end());
  texts_.insert(texts_.end(), other.texts_.begin(), other.texts_.end());
  special_tokens_.insert(special_tokens_.end(), other.special_tokens_.begin(),
                         other.special_tokens_.end());
}

Match Marker::AtStartOf(SymbolView text) const {
  Match longest;
  for (const Symbols& spelling : spellings_) {
    const Match match = MatchSpelling(spelling, text);
    if (match.undecided()) return match;
    if (match.found() && match.length >= longest.length) longest = match;
  }
  return longest;
}

}  // namespace weft
