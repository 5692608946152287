#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/batch.h"

namespace weft::attention_test {

// Gives sequences their pages from one shuffled pool. A page that leaves its table's window is the
// next to be given out, to whichever table asks.
class PageTables {
 public:
  // A table for each of `windows`, and a sequence for each of `lengths`.
  PageTables(std::vector<int> windows, std::span<const int> lengths, uint64_t seed);

  const std::vector<int>& windows() const { return windows_; }
  int pages() const { return static_cast<int>(holders_.size()); }

  // Before any step, starts `sequence` with the first sequence's pages for so many tokens.
  void Share(size_t sequence, int tokens);

  // The fewest pages that the positions [start, end) need, in each table.
  std::vector<PageRun> Cover(size_t sequence, int start, int end);

 private:
  struct Table {
    int first = 0;  // The pages before it are given up.
    std::vector<int32_t> pages;
  };

  void Grow(Table& table, int tokens);

  std::vector<int> windows_;
  std::vector<std::vector<Table>> sequences_;
  std::vector<int32_t> free_;
  std::vector<int> holders_;  // By page.
};

}  // namespace weft::attention_test
