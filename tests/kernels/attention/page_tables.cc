#include "tests/kernels/attention/page_tables.h"

#include <algorithm>
#include <utility>

#include "tests/support/random.h"

namespace weft::attention_test {

PageTables::PageTables(std::vector<int> windows, std::span<const int> lengths, uint64_t seed)
    : windows_(std::move(windows)),
      sequences_(lengths.size(), std::vector<Table>(windows_.size())) {
  size_t table_pages = 0;
  for (const int length : lengths) table_pages += CeilDiv(length, kPageTokens);
  holders_.resize(table_pages * windows_.size());
  free_ = Random(seed).Permutation(pages());
}

void PageTables::Share(size_t sequence, int tokens) {
  for (size_t t = 0; t < windows_.size(); ++t) {
    Grow(sequences_[0][t], tokens);
    for (const int32_t page : std::span(sequences_[0][t].pages).first(tokens / kPageTokens)) {
      sequences_[sequence][t].pages.push_back(page);
      ++holders_[page];
    }
  }
}

std::vector<PageRun> PageTables::Cover(size_t sequence, int start, int end) {
  std::vector<PageRun> runs;
  for (size_t t = 0; t < windows_.size(); ++t) {
    Table& table = sequences_[sequence][t];
    Grow(table, end);
    const int oldest = windows_[t] == 0 ? 0 : std::max(0, start + 1 - windows_[t]);
    for (; table.first < oldest / kPageTokens; ++table.first) {
      const int32_t page = table.pages[table.first];
      if (--holders_[page] == 0) free_.push_back(page);
    }
    runs.push_back({table.first,
                    std::span(table.pages).first(CeilDiv(end, kPageTokens)).subspan(table.first)});
  }
  return runs;
}

void PageTables::Grow(Table& table, int tokens) {
  while (std::ssize(table.pages) < CeilDiv(tokens, kPageTokens)) {
    table.pages.push_back(free_.back());
    holders_[free_.back()] = 1;
    free_.pop_back();
  }
}

}  // namespace weft::attention_test
