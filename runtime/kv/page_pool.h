#pragma once

#include <cstdint>
#include <vector>

#include "kernels/batch.h"

namespace weft {

// Hands out the ids of the cache's pages, and counts their users. The pages themselves are in the
// back end. They are taken in blocks, which are shared and freed whole: a page of keys and values
// is a block, and so are the pages of a recurrent state. A block is named by its first page.
//
// A block is in use, or cached: unused, but kept until its room is needed. No operation's time
// depends on the size of the pool.
class PagePool {
 public:
  // Whether a cached block is the first to go or the last.
  enum class Worth { kLittle, kMuch };

  explicit PagePool(int pages);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  int total() const { return static_cast<int>(sequels_.size()); }
  int free_pages() const { return static_cast<int>(free_.size()); }
  // Free or cached.
  int available() const { return free_pages() + cached_pages_; }
  int users(int32_t block) const { return blocks_[block].users; }

  // Makes a block with one user. It has the pages freed last, so that little memory is touched.
  // Requires that so many are free.
  int32_t Take(int pages);
  void AppendPages(int32_t block, std::vector<int32_t>& pages) const;

  // Adds a user to a block that is in use or cached.
  void Share(int32_t block);
  // Removes a user. After the last one the block is cached.
  void Release(int32_t block, Worth worth);

  // Both require a cached block.
  int32_t next_to_go() const;
  void Free(int32_t block);

 private:
  struct Block {
    int pages = 0;
    int users = 0;
    int32_t previous = 0;  // In the list of cached blocks.
    int32_t next = 0;
  };

  void Link(int32_t block, int32_t after);
  void Unlink(int32_t block);

  // By first page. The last entry is the head of a circular list of the cached blocks, in the order
  // in which they go.
  std::vector<Block> blocks_;
  std::vector<int32_t> sequels_;  // By page: the next one of its block, or kNone.
  std::vector<int32_t> free_;
  int cached_pages_ = 0;
};

}  // namespace weft
