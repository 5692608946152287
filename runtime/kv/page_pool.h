#pragma once

#include <cstdint>
#include <vector>

namespace weft {

// Hands out the ids of the KV cache's pages, and counts their users. The pages themselves are in
// the back end. A page is in use, free, or cached: unused, but with contents that are worth keeping
// until its room is needed. Every operation takes constant time.
class PagePool {
 public:
  explicit PagePool(int pages);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool();

  int total() const { return static_cast<int>(pages_.size()) - 1; }
  // Free or cached.
  int available() const { return available_; }

  // The page freed last, so that little memory is touched; or else the one cached longest ago.
  // Requires that one is available.
  int32_t Take();

  // Adds a user to a page that is in use or cached.
  void Share(int32_t page);

  // Removes a user. After the last one the page is cached if it is `worth_keeping`, and else free.
  void Release(int32_t page, bool worth_keeping);

 private:
  struct Page {
    int users = 0;
    int32_t previous = 0;  // In the list of available pages.
    int32_t next = 0;
  };

  void Link(int32_t page, int32_t after);
  void Unlink(int32_t page);

  // The last entry is the head of a circular list: free pages, then cached ones from the oldest.
  std::vector<Page> pages_;
  int available_ = 0;
};

}  // namespace weft
