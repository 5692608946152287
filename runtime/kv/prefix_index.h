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
  uint64_t parent = 0;  // The serial number of the page before.
  std::array<int32_t, kPageTokens> tokens{};
  std::string salt;  // Of a first page, which has no parent.

  bool operator==(const PageKey&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const PageKey& key) {
    return Hash::combine(std::move(hash), key.parent, key.tokens, key.salt);
  }
};

// Says which page holds a prefix's last tokens. By the invariance rule that page has the very bits
// that computing it again would give. Every operation takes constant time.
class PrefixIndex {
 public:
  // For page ids from 0 up to `pages`.
  explicit PrefixIndex(int pages);
  PrefixIndex(const PrefixIndex&) = delete;
  PrefixIndex& operator=(const PrefixIndex&) = delete;

  std::optional<int32_t> Find(const PageKey& key) const;
  bool Contains(int32_t page) const { return entries_[page].key != nullptr; }

  // What the page's last Insert gave it. No number is given twice, so the pages that followed an
  // erased one can never be taken for the sequel of another.
  uint64_t serial(int32_t page) const { return entries_[page].serial; }

  // Requires that neither the page nor the key is in the index.
  void Insert(int32_t page, PageKey key);
  // Does nothing if the page is not in the index.
  void Erase(int32_t page);

 private:
  struct Entry {
    const PageKey* key = nullptr;  // In `pages_`.
    uint64_t serial = 0;
  };

  std::unordered_map<PageKey, int32_t, absl::Hash<PageKey>> pages_;
  std::vector<Entry> entries_;  // By page.
  uint64_t last_serial_ = 0;
};

}  // namespace weft
