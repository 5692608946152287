// How a model's keys, values and recurrent states share one pool of equal pages.
//
// Layers with the same window can give up a page at the same time, so they go into the same page
// table, as many as a page has room for. A small page wastes little and makes many tables, so the
// plan tries each size that some layers fill exactly.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/backend.h"
#include "runtime/kv/cache_layout.h"
#include "runtime/model/inventory.h"

namespace weft {

struct CachePlan {
  struct Place {
    size_t cache = 0;
    int layer = 0;
  };

  // If not, a page has only one use, and each cache owns its memory.
  bool shares_pages() const { return layout.tables.size() > 1 || layout.state_pages > 0; }

  CacheFormat format;
  CacheLayout layout;
  size_t page_bytes = 0;
  std::vector<KvCacheShape> caches;  // Their memory and their number of pages are still open.
  std::vector<Place> places;         // For each of Inventory::paged_layers.
};

// For sequences of up to `context` tokens. No plan changes a bit of any result.
CachePlan PlanCache(const Inventory& inventory, int context, CacheFormat format);

}  // namespace weft
