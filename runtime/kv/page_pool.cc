#include "runtime/kv/page_pool.h"

#include "kernels/check.h"

namespace weft {

PagePool::PagePool(int pages) : pages_(pages + 1) {
  pages_.back().previous = pages_.back().next = pages;
  for (int32_t page = pages - 1; page >= 0; --page) Link(page, total());
  index_.reserve(pages);  // So that no step waits for a rehash.
}

PagePool::~PagePool() { WEFT_CHECK(available() == total()); }

int32_t PagePool::Take() {
  WEFT_CHECK(available_ > 0);
  const int32_t page = pages_.back().next;
  Unlink(page);
  if (pages_[page].key != nullptr) index_.erase(index_.find(*pages_[page].key));
  pages_[page] = {.users = 1};
  return page;
}

std::optional<int32_t> PagePool::Share(const PageKey& key) {
  const auto entry = index_.find(key);
  if (entry == index_.end()) return std::nullopt;
  const int32_t page = entry->second;
  if (pages_[page].users++ == 0) Unlink(page);
  return page;
}

void PagePool::Index(int32_t page, PageKey key) {
  const auto [entry, is_new] = index_.emplace(std::move(key), page);
  WEFT_CHECK(is_new && pages_[page].key == nullptr);
  pages_[page].key = &entry->first;
  pages_[page].serial = ++last_serial_;
}

void PagePool::Release(int32_t page) {
  WEFT_CHECK(pages_[page].users > 0);
  if (--pages_[page].users > 0) return;
  Link(page, pages_[page].key != nullptr ? pages_.back().previous : total());
}

void PagePool::Link(int32_t page, int32_t after) {
  const int32_t before = pages_[after].next;
  pages_[page].previous = after;
  pages_[page].next = before;
  pages_[after].next = pages_[before].previous = page;
  ++available_;
}

void PagePool::Unlink(int32_t page) {
  pages_[pages_[page].previous].next = pages_[page].next;
  pages_[pages_[page].next].previous = pages_[page].previous;
  --available_;
}

}  // namespace weft
