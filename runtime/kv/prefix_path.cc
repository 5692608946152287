#include "runtime/kv/prefix_path.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft {
namespace {

// A chat template may write a finished turn otherwise than the prompt that asked for it, and the
// next turn then parts ways a few tokens before that prompt's end.
constexpr int kPromptTail = 8;
constexpr int kWaypointPages = 4;
constexpr unsigned kLeastIntervalPages = 64;

// What is kept at each interval takes at most half as many pages as a table without a window.
int IntervalOf(const CacheLayout& layout) {
  unsigned kept = layout.state_pages;
  for (const int window : layout.tables) kept += window > 0 ? PagesBehind(window) : 0;
  return static_cast<int>(std::bit_ceil(std::clamp(2 * kept, kLeastIntervalPages, 1U << 30)));
}

}  // namespace

PrefixPath::PrefixPath(SharedCache& cache, std::string salt, int prompt_length)
    : cache_(cache),
      salt_(std::move(salt)),
      prompt_end_(std::max(0, prompt_length - kPromptTail) / kPageTokens),
      interval_(IntervalOf(cache.layout())) {}

void PrefixPath::Trace(std::span<const int32_t> tokens) {
  while (prefixes_.size() < tokens.size() / kPageTokens) {
    const auto page = tokens.subspan(prefixes_.size() * kPageTokens).first<kPageTokens>();
    Prefix* last = prefixes_.empty() ? nullptr : prefixes_.back();
    prefixes_.push_back(&cache_.index().Extend(last, page, salt_));
    if (size() == prompt_end_) prefixes_.back()->ends_prompt = true;
  }
}

void PrefixPath::Clear() {
  if (!prefixes_.empty()) cache_.index().LetGo(*prefixes_.back());
  prefixes_.clear();
}

bool PrefixPath::IsLandmark(int boundary) const {
  const Prefix& prefix = (*this)[boundary];
  return prefix.ends_prompt || prefix.children > 1 || boundary % interval_ == 0;
}

bool PrefixPath::IsWaypoint(int boundary) const {
  return boundary > prompt_end_ && (boundary - prompt_end_) % kWaypointPages == 0;
}

bool PrefixPath::WantsSnapshot(int boundary) const {
  return IsLandmark(boundary) || (IsWaypoint(boundary) && boundary + kWaypointPages >= size());
}

void PrefixPath::Pass(int boundary) {
  // Two snapshots overlap by a page, because a stop string may yet cut off the last few tokens.
  const int outdated = boundary - kWaypointPages - 1;
  if (!IsWaypoint(outdated) || IsLandmark(outdated)) return;
  cache_.Forget((*this)[outdated].blocks[cache_.snapshot_part()]);
}

void PrefixPath::Withdraw() {
  for (const Prefix* prefix : prefixes_) {
    for (const int32_t block : prefix->blocks) cache_.Forget(block);
  }
  if (!prefixes_.empty()) cache_.index().Withdraw(*prefixes_.front());
}

}  // namespace weft
