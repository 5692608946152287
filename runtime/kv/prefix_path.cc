#include "runtime/kv/prefix_path.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft {
namespace {

// A chat template may write a finished turn otherwise than the prompt that asked for it, and the
// next turn then parts ways a few tokens before that prompt's end.
constexpr int kPromptTail = 8;
// Another question about the same document parts ways further back. That is worth a landmark in a
// prompt that computes at least kDocumentPages before it.
constexpr int kQuestionPages = 16;
constexpr int kDocumentPages = 48;
// A snapshot that saves fewer pages than this over an earlier one is the first thing to go.
constexpr int kDearPages = 8;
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
      question_(prompt_end_ - kQuestionPages >= kDocumentPages ? prompt_end_ - kQuestionPages : 0),
      interval_(IntervalOf(cache.layout())) {}

void PrefixPath::Trace(std::span<const int32_t> tokens) {
  while (prefixes_.size() < tokens.size() / kPageTokens) {
    const auto page = tokens.subspan(prefixes_.size() * kPageTokens).first<kPageTokens>();
    Prefix* last = prefixes_.empty() ? nullptr : prefixes_.back();
    prefixes_.push_back(&cache_.index().Extend(last, page, salt_));
    if (size() == prompt_end_ || size() == question_) ++prefixes_.back()->marks;
  }
}

void PrefixPath::Clear() {
  if (prefixes_.empty()) return;
  for (const int mark : {question_, prompt_end_}) {
    if (mark > 0) --(*this)[mark].marks;
  }
  cache_.index().LetGo(*prefixes_.back());
  prefixes_.clear();
  start_ = 0;
}

void PrefixPath::StartFrom(int boundary) {
  start_ = boundary;
  if (question_ > 0 && question_ - start_ < kDocumentPages) {
    --(*this)[std::exchange(question_, 0)].marks;
  }
}

bool PrefixPath::IsLandmark(int boundary) const {
  const Prefix& prefix = (*this)[boundary];
  return prefix.marks > 0 || prefix.children > 1 || boundary % interval_ == 0;
}

bool PrefixPath::IsWaypoint(int boundary) const {
  return boundary > prompt_end_ && (boundary - prompt_end_) % kWaypointPages == 0;
}

bool PrefixPath::WantsSnapshot(int boundary) const {
  return IsLandmark(boundary) || (IsWaypoint(boundary) && boundary + kWaypointPages >= size());
}

bool PrefixPath::HasDearSnapshot(int boundary) const {
  return SnapshotAt(boundary) != kNone &&
         (*this)[boundary].snapshot_worth == PagePool::Worth::kMuch;
}

void PrefixPath::AddSnapshot(int boundary, int32_t block) {
  bool is_dear = boundary >= kDearPages;
  for (int earlier = boundary - 1; is_dear && earlier > boundary - kDearPages; --earlier) {
    is_dear = !HasDearSnapshot(earlier) || (IsWaypoint(earlier) && !IsLandmark(earlier));
  }
  Prefix& prefix = (*this)[boundary];
  cache_.index().Insert(block, prefix, cache_.snapshot_part());
  prefix.snapshot_worth = is_dear ? PagePool::Worth::kMuch : PagePool::Worth::kLittle;
  if (!is_dear || boundary != prompt_end_) return;

  // A chat has moved on from its earlier turns, unless something else leads from them.
  for (int earlier = 1; earlier <= start_; ++earlier) {
    if (!HasDearSnapshot(earlier) || IsLandmark(earlier)) continue;
    (*this)[earlier].snapshot_worth = PagePool::Worth::kLittle;
    cache_.Touch(SnapshotAt(earlier), PagePool::Worth::kLittle);
  }
}

void PrefixPath::Refresh() {
  const CacheLayout& layout = cache_.layout();
  if (prefixes_.empty() || (layout.state_pages == 0 && !layout.has_windows())) return;
  RefreshHit(question_);
  RefreshHit(prompt_end_);
}

void PrefixPath::RefreshHit(int boundary) {
  // The hit may be at a snapshot a little further back, which made one here of little worth.
  for (int near = boundary; near > std::max(0, boundary - kDearPages); --near) {
    if (!HasDearSnapshot(near)) continue;
    cache_.Touch(SnapshotAt(near));
    boundary = near;
    break;
  }
  const std::vector<int>& tables = cache_.layout().tables;
  for (size_t table = 0; table < tables.size(); ++table) {
    if (tables[table] == 0) continue;  // The sequence holds these.
    const int first = std::max(0, boundary - PagesBehind(tables[table]));
    for (int page = first; page < boundary; ++page) cache_.Touch(prefixes_[page]->blocks[table]);
  }
}

void PrefixPath::Pass(int boundary) {
  // Two snapshots overlap by a page, because a stop string may yet cut off the last few tokens.
  const int outdated = boundary - kWaypointPages - 1;
  if (!IsWaypoint(outdated) || IsLandmark(outdated)) return;
  cache_.Forget(SnapshotAt(outdated));
}

void PrefixPath::Withdraw() {
  for (const Prefix* prefix : prefixes_) {
    for (const int32_t block : prefix->blocks) cache_.Forget(block);
  }
  if (!prefixes_.empty()) cache_.index().Withdraw(*prefixes_.front());
}

}  // namespace weft
