#include "runtime/kv/page_pool.h"

#include <numeric>
#include <utility>

#include "kernels/check.h"

namespace weft {

PagePool::PagePool(int pages) : blocks_(pages + 1), sequels_(pages), free_(pages) {
  blocks_.back().previous = blocks_.back().next = pages;
  std::iota(free_.rbegin(), free_.rend(), 0);
}

int32_t PagePool::Take(int pages) {
  WEFT_CHECK(pages > 0 && pages <= free_pages());
  int32_t block = kNone;
  for (int place = free_pages() - pages; place < free_pages(); ++place) {
    sequels_[free_[place]] = std::exchange(block, free_[place]);
  }
  free_.resize(free_pages() - pages);
  blocks_[block] = {.pages = pages, .users = 1};
  return block;
}

void PagePool::AppendPages(int32_t block, std::vector<int32_t>& pages) const {
  for (int32_t page = block; page != kNone; page = sequels_[page]) pages.push_back(page);
}

void PagePool::Share(int32_t block) {
  if (blocks_[block].users++ == 0) Unlink(block);
}

void PagePool::Release(int32_t block, Worth worth) {
  WEFT_CHECK(users(block) > 0);
  if (--blocks_[block].users > 0) return;
  Link(block, worth == Worth::kMuch ? blocks_.back().previous : total());
}

int32_t PagePool::next_to_go() const {
  WEFT_CHECK(cached_pages_ > 0);
  return blocks_.back().next;
}

void PagePool::Free(int32_t block) {
  WEFT_CHECK(users(block) == 0 && blocks_[block].pages > 0);
  Unlink(block);
  AppendPages(block, free_);
  blocks_[block] = {};
}

void PagePool::Link(int32_t block, int32_t after) {
  const int32_t before = blocks_[after].next;
  blocks_[block].previous = after;
  blocks_[block].next = before;
  blocks_[after].next = blocks_[before].previous = block;
  cached_pages_ += blocks_[block].pages;
}

void PagePool::Unlink(int32_t block) {
  blocks_[blocks_[block].previous].next = blocks_[block].next;
  blocks_[blocks_[block].next].previous = blocks_[block].previous;
  cached_pages_ -= blocks_[block].pages;
}

}  // namespace weft
