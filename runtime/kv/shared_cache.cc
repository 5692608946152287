#include "runtime/kv/shared_cache.h"

#include <utility>

#include "kernels/check.h"

namespace weft {

SharedCache::SharedCache(int pages, CacheLayout layout)
    : layout_(std::move(layout)), pool_(pages), index_(pages, snapshot_part() + 1) {}

SharedCache::~SharedCache() {
  while (pool_.free_pages() < pool_.available()) Forget(pool_.next_to_go());
  WEFT_CHECK(pool_.free_pages() == pool_.total() && index_.empty());
}

int32_t SharedCache::Take(int pages) {
  while (pool_.free_pages() < pages) Forget(pool_.next_to_go());
  return pool_.Take(pages);
}

int32_t SharedCache::Share(int32_t block) {
  pool_.Share(block);
  return block;
}

void SharedCache::Release(int32_t block, PagePool::Worth worth) {
  if (block == kNone) return;
  pool_.Release(block, worth);
  if (pool_.users(block) == 0 && !index_.Contains(block)) pool_.Free(block);
}

void SharedCache::Touch(int32_t block, PagePool::Worth worth) {
  if (block != kNone) Release(Share(block), worth);
}

void SharedCache::Forget(int32_t block) {
  if (block == kNone) return;
  WEFT_CHECK(index_.Contains(block));
  index_.Erase(block);
  if (pool_.users(block) == 0) pool_.Free(block);
}

}  // namespace weft
