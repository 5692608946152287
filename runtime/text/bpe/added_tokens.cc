#include "runtime/text/bpe/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "runtime/base/utf8.h"

namespace weft::bpe {
namespace {

// \w as Unicode's regular expressions define it.
bool IsWordCharacter(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_joiner = code == 0x200C || code == 0x200D;
  const bool is_enclosed_letter =
      (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
      (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

bool StandsAlone(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !IsWordCharacter(LastChar(text.substr(0, begin)).code)) &&
         (end == text.size() || !IsWordCharacter(FirstChar(text.substr(end)).code));
}

size_t SkipSpaceBack(std::string_view text, size_t at, size_t lowest) {
  while (at > lowest) {
    const Utf8Char last = LastChar(text.substr(0, at));
    if (!IsWhiteSpace(last.code)) break;
    at -= last.size;
  }
  return at;
}

size_t SkipSpace(std::string_view text, size_t at) {
  while (at < text.size()) {
    const Utf8Char next = FirstChar(text.substr(at));
    if (!IsWhiteSpace(next.code)) break;
    at += next.size;
  }
  return at;
}

}  // namespace

void AddedTokenFinder::Add(std::string_view pattern, const AddedToken& token, int32_t id) {
  if (pattern.empty()) return;
  opens_a_token_[static_cast<uint8_t>(pattern[0])] = true;
  uint32_t node = 0;
  for (const char byte : pattern) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  trie_[node].entry = entries_.size();
  const size_t padding =
      pattern.ends_with(token.content) ? pattern.size() - token.content.size() : 0;
  entries_.push_back({token, id, pattern.size(), padding});
}

const AddedTokenFinder::Entry* AddedTokenFinder::LongestMatchAt(const MarkedText& text, size_t at,
                                                                const IdSet& guarded) const {
  const std::string_view rest = std::string_view(text.bytes()).substr(at);
  if (!opens_a_token_[static_cast<uint8_t>(rest[0])]) return nullptr;
  const Entry* longest = nullptr;
  const Node* node = trie_.data();
  for (const char byte : rest) {
    const auto child = node->children.find(byte);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (!node->entry) continue;
    const Entry& entry = entries_[*node->entry];
    const std::string_view spelling = rest.substr(entry.padding, entry.size - entry.padding);
    if (!guarded.contains(entry.id) || text.TrustOf(spelling) == Trust::kTrusted) longest = &entry;
  }
  return longest;
}

std::vector<AddedTokenFinder::Segment> AddedTokenFinder::Split(const MarkedText& marked,
                                                               const IdSet& guarded) const {
  const std::string_view text = marked.bytes();
  std::vector<Segment> segments;
  size_t taken = 0;
  size_t space_end = 0;  // Remembered so that no run of white space is walked twice.
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = LongestMatchAt(marked, at, guarded);
    if (entry == nullptr) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += entry->size;
    if (entry->token.single_word && !StandsAlone(text, begin, at)) continue;
    if (entry->token.lstrip) begin = SkipSpaceBack(text, begin, taken);
    if (begin > taken) segments.push_back({text.substr(taken, begin - taken), std::nullopt});
    segments.push_back({{}, entry->id});
    taken = at;
    if (entry->token.rstrip) taken = space_end = SkipSpace(text, std::max(at, space_end));
  }
  if (taken < text.size()) segments.push_back({text.substr(taken), std::nullopt});
  return segments;
}

}  // namespace weft::bpe
