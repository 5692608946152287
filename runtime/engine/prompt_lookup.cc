#include "runtime/engine/prompt_lookup.h"

#include <algorithm>

namespace weft {
namespace {

constexpr int kShortestMatch = 2;
// The search stops at one this long.
constexpr int kLongestMatch = 16;

}  // namespace

void PromptLookup::Propose(std::span<const int32_t> tokens, int lead, int most,
                           std::vector<int32_t>& draft) const {
  draft.clear();
  const int length = static_cast<int>(tokens.size());
  int longest = 0;
  int sequel = 0;
  for (int end = length - 1; end > longest && longest < kLongestMatch; --end) {
    int match = 0;
    while (match < std::min(end, kLongestMatch) &&
           tokens[end - 1 - match] == tokens[length - 1 - match]) {
      ++match;
    }
    if (match > longest) {
      longest = match;
      sequel = end;
    }
  }
  if (longest < least_match_) return;
  // What follows the lead can only be right if the lead is, and then the match is that much longer.
  const int match = longest + lead;
  const int count = match >= kLongestMatch ? most : std::min(most, match - least_match_ + 2);
  // A sequel that runs into the end is a loop, and goes round again.
  for (int i = 0; i < lead + count; ++i) draft.push_back(tokens[sequel + i % (length - sequel)]);
}

void PromptLookup::Learn(bool was_right) {
  least_match_ = std::clamp(least_match_ + (was_right ? -1 : 1), kShortestMatch, kLongestMatch);
}

}  // namespace weft
