#include "runtime/kv/page_pool.h"

#include "kernels/check.h"

namespace weft {

PagePool::PagePool(int pages) : pages_(pages + 1) {
  pages_.back().previous = pages_.back().next = pages;
  for (int32_t page = pages - 1; page >= 0; --page) Link(page, total());
}

PagePool::~PagePool() { WEFT_CHECK(available() == total()); }

int32_t PagePool::Take() {
  WEFT_CHECK(available_ > 0);
  const int32_t page = pages_.back().next;
  Unlink(page);
  pages_[page].users = 1;
  return page;
}

void PagePool::Share(int32_t page) {
  if (pages_[page].users++ == 0) Unlink(page);
}

void PagePool::Release(int32_t page, bool worth_keeping) {
  WEFT_CHECK(pages_[page].users > 0);
  if (--pages_[page].users == 0) Link(page, worth_keeping ? pages_.back().previous : total());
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
