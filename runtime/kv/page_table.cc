#include "runtime/kv/page_table.h"

#include <algorithm>

#include "kernels/tensor.h"

namespace weft {

int PageTable::PagesShortOf(int positions) const {
  return std::max(0, CeilDiv(positions, kPageTokens) - static_cast<int>(pages_.size()));
}

void PageTable::GrowTo(int positions) {
  for (int count = PagesShortOf(positions); count > 0; --count) {
    pages_.push_back(pool_->Take());
    index_->Erase(pages_.back());
  }
}

void PageTable::ShrinkTo(int positions) {
  // Last first, so that a page is evicted before those that it depends on.
  for (; std::ssize(pages_) > CeilDiv(positions, kPageTokens); pages_.pop_back()) {
    Release(pages_.back());
  }
}

int PageTable::Adopt(std::span<const int32_t> tokens) {
  while (const std::optional<PageKey> key = NextKey(tokens)) {
    if (!AdoptPage(*key)) break;
  }
  return static_cast<int>(indexed_) * kPageTokens;
}

void PageTable::Publish(std::span<const int32_t> tokens) {
  while (std::optional<PageKey> key = NextKey(tokens)) {
    // If another sequence computed the same page, one copy serves both.
    if (!AdoptPage(*key)) index_->Insert(pages_[indexed_++], *std::move(key));
  }
}

void PageTable::Withdraw(std::span<const int32_t> tokens) {
  Adopt(tokens);  // The table may have been cleared since it published them.
  for (const int32_t page : pages_) index_->Erase(page);
  Clear();
}

std::optional<PageKey> PageTable::NextKey(std::span<const int32_t> tokens) const {
  if (tokens.size() < (indexed_ + 1) * kPageTokens) return std::nullopt;
  PageKey key;
  if (indexed_ == 0) {
    key.salt = salt_;
  } else {
    key.parent = index_->serial(pages_[indexed_ - 1]);
  }
  std::ranges::copy(tokens.subspan(indexed_ * kPageTokens, kPageTokens), key.tokens.begin());
  return key;
}

bool PageTable::AdoptPage(const PageKey& key) {
  const std::optional<int32_t> page = index_->Find(key);
  if (!page) return false;
  pool_->Share(*page);
  if (indexed_ == pages_.size()) {
    pages_.push_back(*page);
  } else {
    Release(std::exchange(pages_[indexed_], *page));
  }
  ++indexed_;
  return true;
}

void PageTable::Clear() {
  indexed_ = 0;
  ShrinkTo(0);
}

}  // namespace weft
