#include "runtime/kv/sequence_cache.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kernels/tensor.h"

namespace weft {

SequenceCache::SequenceCache(SharedCache& cache, std::string salt, int prompt_length)
    : cache_(cache), path_(cache, std::move(salt), prompt_length) {
  const CacheLayout& layout = cache.layout();
  tables_.reserve(layout.tables.size());
  while (tables_.size() < layout.tables.size()) tables_.emplace_back(cache, tables());
  if (layout.state_pages > 0) state_.emplace(cache);
}

void SequenceCache::Trace(std::span<const int32_t> tokens) {
  if (tables_.front().end() == 0 && path_.is_withdrawn()) path_.Clear();
  path_.Trace(tokens);
}

void SequenceCache::Publish(int position) {
  if (state_) {
    state_->Settle();
    // The rows after the state will be written again, so their pages cannot be shared yet.
    position = std::min(position, state_->position());
    const int stop = state_->BoundaryOn(path_);
    if (stop > 0 && path_.WantsSnapshot(stop)) state_->Publish(path_);
  }
  const int boundary = position / kPageTokens;
  if (boundary <= boundary_) return;
  for (PageTable& table : tables_) table.Publish(path_, boundary);
  while (boundary_ < boundary) path_.Pass(++boundary_);
  path_.Refresh();
}

int SequenceCache::Adopt(int position, int limit) {
  const int hit = FurthestHit(limit / kPageTokens);
  if (hit * kPageTokens <= position) return position;
  for (PageTable& table : tables_) table.Adopt(path_, hit);
  if (state_) state_->Adopt(path_, hit);
  path_.StartFrom(hit);
  boundary_ = hit;
  return hit * kPageTokens;
}

// A hit needs each table's pages as far back as its window, and a snapshot of the state.
int SequenceCache::FurthestHit(int last) const {
  int hit = 0;
  int earliest = 0;  // Every hit before this one needs a page that is missing.
  for (int page = boundary_; page < last && earliest <= last; ++page) {
    const Prefix& prefix = path_[page + 1];
    for (int table = 0; table < tables(); ++table) {
      if (prefix.blocks[table] != kNone) continue;
      earliest = std::max(earliest, tables_[table].BoundaryPast(page));
    }
    const bool has_state = !state_ || prefix.blocks[cache_.snapshot_part()] != kNone;
    if (page + 1 >= earliest && has_state) hit = page + 1;
  }
  return hit;
}

const Prefix* SequenceCache::NextGoal(int position, int limit) const {
  for (int boundary = position / kPageTokens + 1; boundary <= limit / kPageTokens; ++boundary) {
    if (!state_ || path_.WantsSnapshot(boundary)) return &path_[boundary];
  }
  return nullptr;
}

int SequenceCache::PagesToReach(int end) const {
  int pages = state_ ? state_->PagesShort() : 0;
  for (const PageTable& table : tables_) pages += table.PagesToReach(CeilDiv(end, kPageTokens));
  return pages;
}

int SequenceCache::PagesShortOf(int end) const {
  const int in_each_table = std::max(0, CeilDiv(end, kPageTokens) - tables_.front().end());
  return tables() * in_each_table + (state_ ? state_->PagesShort() : 0);
}

void SequenceCache::GrowTo(int end) {
  if (state_) state_->Reserve();
  for (PageTable& table : tables_) table.GrowTo(CeilDiv(end, kPageTokens));
}

int SequenceCache::GrowTowards(int end) {
  const int last_page = tables_.front().end() + cache_.pool().available() / tables();
  if (CeilDiv(end, kPageTokens) > last_page) end = last_page * kPageTokens;
  GrowTo(end);
  return end;
}

void SequenceCache::ShrinkTo(int end) {
  for (PageTable& table : tables_) table.ShrinkTo(CeilDiv(end, kPageTokens));
}

void SequenceCache::AppendTo(Batch& batch, int guesses_begin) {
  const bool has_windows = cache_.layout().has_windows();
  batch.tables = tables();
  for (const PageTable& table : tables_) {
    const auto [first, pages] = table.run();
    batch.pages.insert(batch.pages.end(), pages.begin(), pages.end());
    batch.cu_pages.push_back(static_cast<int32_t>(batch.pages.size()));
    if (has_windows) batch.first_pages.push_back(first);
  }
  if (state_) state_->AppendTo(batch, path_, guesses_begin);
}

void SequenceCache::Leave(int position) {
  Publish(position);
  // Nothing else will store to the state, so here a snapshot costs nothing.
  if (state_) state_->Publish(path_);
  path_.Refresh();
  Clear();
}

void SequenceCache::Withdraw() {
  path_.Withdraw();
  Clear();
}

// What is released last is evicted last. That is the first table, which has no window if any has
// none, and which every hit needs.
void SequenceCache::Clear() {
  if (state_) state_->Clear();
  for (PageTable& table : tables_ | std::views::reverse) table.Clear();
  boundary_ = 0;
}

}  // namespace weft
