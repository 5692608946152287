#include "runtime/kv/page_table.h"

#include <algorithm>
#include <utility>

namespace weft {

int PageTable::PagesToReach(int new_end) const {
  const int added = std::max(0, new_end - end());
  if (new_end - first_ <= behind_ + 1) return added;
  // Pages that leave the window make room for new ones, unless other sequences use them.
  const auto is_own = [this](int32_t page) { return cache_->pool().users(page) == 1; };
  const int own = static_cast<int>(std::ranges::count_if(pages_, is_own));
  return std::clamp(behind_ + 1 - own, 0, added);
}

void PageTable::GrowTo(int new_end) {
  while (end() < new_end) pages_.push_back(cache_->Take(1));
}

void PageTable::ShrinkTo(int new_end) {
  // Last first, so that a page is evicted before those that it depends on.
  for (; end() > new_end; pages_.pop_back()) cache_->Release(pages_.back());
}

void PageTable::Publish(const PrefixPath& path, int boundary) {
  for (; boundary_ < boundary; ++boundary_) {
    int32_t& page = pages_[boundary_ - first_];
    Prefix& prefix = path[boundary_ + 1];
    if (prefix.blocks[table_] == kNone) {
      cache_->index().Insert(page, prefix, table_);
    } else {  // Another sequence computed the same page, and one copy serves both.
      cache_->Release(std::exchange(page, cache_->Share(prefix.blocks[table_])));
    }
  }
  Slide(path, boundary);
}

void PageTable::Adopt(const PrefixPath& path, int boundary) {
  ShrinkTo(boundary_);
  Slide(path, boundary);
  while (end() < boundary) pages_.push_back(cache_->Share(path[end() + 1].blocks[table_]));
  boundary_ = boundary;
}

void PageTable::Slide(const PrefixPath& path, int boundary) {
  const int first = boundary - behind_;
  if (first <= first_) return;
  const int dead_end = std::min(first, end());
  // A page that no landmark sees is the first to go, so a long prompt reuses its own room. The next
  // turn may start a little before the reply's end, so the newest pages are kept and judged again.
  for (int page = std::max(0, first_ - kWaypointPages), landmark = 0; page < dead_end; ++page) {
    const int past = BoundaryPast(page);
    landmark = std::max(landmark, page + 1);
    while (landmark < past && !path.IsLandmark(landmark) && !path.HasDearSnapshot(landmark)) {
      ++landmark;
    }
    const bool is_seen = landmark < past || past + kWaypointPages > path.size();
    const auto worth = is_seen ? PagePool::Worth::kMuch : PagePool::Worth::kLittle;
    if (page < first_) {
      cache_->Touch(path[page + 1].blocks[table_], worth);
    } else {
      cache_->Release(pages_[page - first_], worth);
    }
  }
  pages_.erase(pages_.begin(), pages_.begin() + (dead_end - first_));
  first_ = first;
}

void PageTable::Clear() {
  ShrinkTo(first_);
  boundary_ = first_ = 0;
}

}  // namespace weft
