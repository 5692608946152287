// What a model keeps for a sequence, in pages that all come from one pool.
#pragma once

#include <cstdint>
#include <vector>

namespace weft {

// How many pages a row may see before its own. With no window, more than any sequence has.
int PagesBehind(int window);

struct CacheLayout {
  // As in PipelineShape.
  std::vector<int> tables = {0};
  int state_pages = 0;

  bool has_windows() const;

  // The most that a sequence holds while it decodes up to that length. Snapshots, which are only
  // cached, do not count.
  int64_t PagesAt(int length) const;
  // The smallest pool in which a sequence can reach that length. It has no room for snapshots, and
  // a prompt that has filled its windows moves through it by one page a step.
  int64_t LeastPagesFor(int length) const { return PagesAt(length); }
  // The longest sequence that such a pool has room for; 0 if none, and the largest int if any.
  int LongestIn(int64_t pages) const;
};

}  // namespace weft
