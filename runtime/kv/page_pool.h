// The ids of the KV cache's pages, and an index of what the full ones hold. The pages themselves
// are in the back end.
//
// A page is free, in use by one or more PageTables, or cached: unused, but still in the index until
// its room is needed. By the invariance rule a cached page holds the very bits that computing it
// again would give.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "kernels/batch.h"

namespace weft {

// Stands for every token up to the end of a page. Keys are compared whole, so no hash collision can
// make a hit.
struct PageKey {
  uint64_t parent = 0;  // The serial number of the page before, which is never used twice.
  std::array<int32_t, kPageTokens> tokens{};
  std::string salt;  // Of a first page, which has no parent.

  bool operator==(const PageKey&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const PageKey& key) {
    return Hash::combine(std::move(hash), key.parent, key.tokens, key.salt);
  }
};

// Every operation takes constant time.
class PagePool {
 public:
  explicit PagePool(int pages);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool();

  int total() const { return static_cast<int>(pages_.size()) - 1; }
  // Free or cached.
  int available() const { return available_; }

 private:
  friend class PageTable;

  struct Page {
    int users = 0;
    int32_t previous = 0;  // In the list of available pages.
    int32_t next = 0;
    const PageKey* key = nullptr;  // Its entry in the index, if any.
    uint64_t serial = 0;
  };

  // The page freed last, so that little memory is touched; or else the one cached longest ago.
  int32_t Take();
  // Adds a user to the page that holds `key`.
  std::optional<int32_t> Share(const PageKey& key);
  void Index(int32_t page, PageKey key);
  void Release(int32_t page);

  void Link(int32_t page, int32_t after);
  void Unlink(int32_t page);

  // The last entry is the head of a circular list: free pages, then cached ones from the oldest.
  std::vector<Page> pages_;
  std::unordered_map<PageKey, int32_t, absl::Hash<PageKey>> index_;
  int available_ = 0;
  uint64_t last_serial_ = 0;
};

}  // namespace weft
