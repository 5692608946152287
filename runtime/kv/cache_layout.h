// What a model keeps for a sequence, in pages that all come from one pool.
#pragma once

#include <cstdint>
#include <vector>

namespace weft {

struct CacheLayout {
  // As in PipelineShape.
  std::vector<int> tables = {0};
  int state_pages = 0;

  // What a sequence holds while it decodes at that length. Snapshots, which are only cached, do not
  // count.
  int64_t PagesAt(int length) const;
  // The smallest pool in which a sequence can reach that length.
  int64_t LeastPagesFor(int length) const;
  // The longest sequence that such a pool has room for; 0 if none.
  int LongestIn(int64_t pages) const;
};

}  // namespace weft
