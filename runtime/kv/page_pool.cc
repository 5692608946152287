#include "runtime/kv/page_pool.h"

#include <algorithm>
#include <numeric>

#include "kernels/batch.h"
#include "kernels/check.h"
#include "kernels/tensor.h"

namespace weft {

PagePool::PagePool(int pages) : total_(pages), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

PagePool::~PagePool() { WEFT_CHECK(available() == total()); }

int PageTable::PagesShortOf(int tokens) const {
  return std::max(0, CeilDiv(tokens, kPageTokens) - static_cast<int>(pages_.size()));
}

void PageTable::GrowTo(int tokens) {
  const int count = PagesShortOf(tokens);
  WEFT_CHECK(count <= pool_->available());
  pages_.insert(pages_.end(), pool_->free_.rbegin(), pool_->free_.rbegin() + count);
  pool_->free_.resize(pool_->free_.size() - count);
}

void PageTable::Clear() {
  pool_->free_.insert(pool_->free_.end(), pages_.rbegin(), pages_.rend());
  pages_.clear();
}

}  // namespace weft
