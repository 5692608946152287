// The ids of the KV cache's pages. The pages themselves are in the back end.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace weft {

// Hands out the page freed last, so that a lightly loaded server touches little memory.
class PagePool {
 public:
  explicit PagePool(int pages);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool();

  int total() const { return total_; }
  int available() const { return static_cast<int>(free_.size()); }

 private:
  friend class PageTable;

  int total_;
  std::vector<int32_t> free_;
};

// Owns one sequence's pages, in the order of its positions. The pool outlives it.
class PageTable {
 public:
  explicit PageTable(PagePool& pool) : pool_(&pool) {}
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable() { Clear(); }

  std::span<const int32_t> pages() const { return pages_; }

  // How many more pages it takes to hold `tokens` positions.
  int PagesShortOf(int tokens) const;

  // Requires that the pool has PagesShortOf(tokens).
  void GrowTo(int tokens);

  void Clear();

 private:
  PagePool* pool_;
  std::vector<int32_t> pages_;
};

}  // namespace weft
