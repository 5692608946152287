#pragma once

#include <cstdint>

#include "runtime/kv/cache_layout.h"
#include "runtime/kv/page_pool.h"
#include "runtime/kv/prefix_index.h"

namespace weft {

// The pool and the index, kept in step: an unused block stays cached just as long as it is in the
// index. It outlives all that hold its blocks and prefixes.
class SharedCache {
 public:
  SharedCache(int pages, CacheLayout layout);
  // Audits: aborts if a page or a prefix was lost.
  ~SharedCache();

  const CacheLayout& layout() const { return layout_; }
  const PagePool& pool() const { return pool_; }
  PrefixIndex& index() { return index_; }

  // Which of a prefix's parts is its snapshot: the recurrent state after it.
  int snapshot_part() const { return static_cast<int>(layout_.tables.size()); }
  int snapshots() const { return index_.count(snapshot_part()); }

  // Evicts what it must. Requires that so many pages are available.
  int32_t Take(int pages);
  int32_t Share(int32_t block);
  // These three do nothing with kNone.
  void Release(int32_t block, PagePool::Worth worth = PagePool::Worth::kMuch);
  // Moves a cached block to where it would be if it were released now.
  void Touch(int32_t block, PagePool::Worth worth = PagePool::Worth::kMuch);
  // Takes a block out of the index. Those who use it keep it.
  void Forget(int32_t block);

 private:
  const CacheLayout layout_;
  PagePool pool_;
  PrefixIndex index_;
};

}  // namespace weft
