#pragma once

#include <cstdint>
#include <vector>

#include "kernels/batch.h"
#include "runtime/kv/prefix_path.h"
#include "runtime/kv/shared_cache.h"

namespace weft {

// Holds one sequence's pages in one of the layout's tables, in the order of their positions. Those
// before the last boundary that it was moved to have been in the index, where others may share
// them, and are never written again. It keeps as many of those as the first row there sees.
//
// It counts in pages. Its owner clears it.
class PageTable {
 public:
  PageTable(SharedCache& cache, int table)
      : cache_(&cache), table_(table), behind_(PagesBehind(cache.layout().tables[table])) {}

  PageRun run() const { return {first_, pages_}; }
  int end() const { return first_ + static_cast<int>(pages_.size()); }

  // The most that it takes from the pool on its way to that end, a page at a time.
  int PagesToReach(int new_end) const;
  // Requires that the pool has the pages.
  void GrowTo(int new_end);
  // The pages that go must not be in the index.
  void ShrinkTo(int new_end);

  // The first boundary where a hit can do without the page that starts at this one.
  int BoundaryPast(int page) const { return page + behind_ + 1; }

  // Moves on to `boundary` over pages that it has computed, and offers them to other sequences.
  void Publish(const PrefixPath& path, int boundary);
  // Moves on to `boundary` with pages from the index, which must have all that it needs there.
  void Adopt(const PrefixPath& path, int boundary);

  void Clear();

 private:
  // Lets go of the pages that no row from `boundary` on sees.
  void Slide(const PrefixPath& path, int boundary);

  SharedCache* cache_;
  int table_;
  int behind_;
  int boundary_ = 0;
  int first_ = 0;
  std::vector<int32_t> pages_;
};

}  // namespace weft
