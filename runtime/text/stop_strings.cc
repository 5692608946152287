#include "runtime/text/stop_strings.h"

#include <algorithm>
#include <utility>

namespace weft {

StopStrings::StopStrings(std::span<const std::string> strings) {
  std::vector<Pattern> patterns;
  for (const std::string& text : strings) {
    if (text.empty()) continue;
    Pattern& pattern = patterns.emplace_back(Pattern{text, std::vector<uint32_t>(text.size() + 1)});
    for (size_t n = 1; n < text.size(); ++n) {
      pattern.borders[n + 1] = pattern.Extend(pattern.borders[n], text[n]);
    }
  }
  matched_.resize(patterns.size());
  patterns_ = std::make_shared<const std::vector<Pattern>>(std::move(patterns));
}

uint32_t StopStrings::Pattern::Extend(uint32_t matched, char byte) const {
  while (matched > 0 && text[matched] != byte) matched = borders[matched];
  return text[matched] == byte ? matched + 1 : 0;
}

std::string_view StopStrings::Advance(char byte) {
  std::string_view longest;
  for (size_t i = 0; i < matched_.size(); ++i) {
    const Pattern& pattern = (*patterns_)[i];
    matched_[i] = pattern.Extend(matched_[i], byte);
    if (matched_[i] == pattern.text.size()) {
      if (pattern.text.size() > longest.size()) longest = pattern.text;
      matched_[i] = pattern.borders.back();
    }
  }
  return longest;
}

size_t StopStrings::undecided() const {
  return matched_.empty() ? 0 : *std::max_element(matched_.begin(), matched_.end());
}

}  // namespace weft
