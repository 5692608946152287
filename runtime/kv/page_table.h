#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/kv/page_pool.h"
#include "runtime/kv/prefix_index.h"

namespace weft {

// Holds one sequence's pages, in the order of its positions. The first ones have been in the index,
// where others may share them, and are never written again. The pool and index outlive the table.
//
// Every `tokens` argument is a prefix of the one sequence.
class PageTable {
 public:
  // Only tables with the same salt share pages.
  PageTable(PagePool& pool, PrefixIndex& index, std::string salt)
      : pool_(&pool), index_(&index), salt_(std::move(salt)) {}
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable() { Clear(); }

  std::span<const int32_t> pages() const { return pages_; }

  // How many more pages it takes to hold that many positions.
  int PagesShortOf(int positions) const;

  // Requires that the pool has PagesShortOf(positions).
  void GrowTo(int positions);

  // Gives back the pages beyond that many positions. They must not be in the index.
  void ShrinkTo(int positions);

  // Takes from the index what it has of `tokens`. Gives the positions that indexed pages now cover.
  int Adopt(std::span<const int32_t> tokens);

  // Offers the full pages of `tokens`, which must have been computed, to other sequences.
  void Publish(std::span<const int32_t> tokens);

  // Takes every page of `tokens` out of the index, whoever computed it, and clears the table. Other
  // tables keep the pages that they hold.
  void Withdraw(std::span<const int32_t> tokens);

  // The first full page of `tokens` that this table does not have from the index.
  std::optional<PageKey> NextKey(std::span<const int32_t> tokens) const;

  void Clear();

 private:
  bool AdoptPage(const PageKey& key);
  void Release(int32_t page) { pool_->Release(page, index_->Contains(page)); }

  PagePool* pool_;
  PrefixIndex* index_;
  std::string salt_;
  std::vector<int32_t> pages_;
  size_t indexed_ = 0;
};

}  // namespace weft
