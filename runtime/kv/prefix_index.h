#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"
#include "kernels/batch.h"
#include "runtime/kv/page_pool.h"

namespace weft {

// Keys are compared whole, so no hash collision can make a hit.
struct PrefixKey {
  uint64_t parent = 0;  // The serial number of the prefix that is a page shorter.
  std::array<int32_t, kPageTokens> tokens{};
  std::string salt;  // Of a first page, which has no parent.

  bool operator==(const PrefixKey&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const PrefixKey& key) {
    return Hash::combine(std::move(hash), key.parent, key.tokens, key.salt);
  }
};

// Stands for every token up to the end of a page. By the invariance rule, what is cached for it has
// the very bits that computing it again would give.
struct Prefix {
  // Its parts, each a block or kNone: its last page in each table, and then the state after it.
  absl::InlinedVector<int32_t, 4> blocks;
  int children = 0;
  int marks = 0;  // By the paths whose prompts end a little after it.
  PagePool::Worth snapshot_worth = PagePool::Worth::kLittle;
  bool withdrawn = false;

  // The index's own.
  int holds = 0;  // By its blocks, and by paths that end here.
  uint64_t serial = 0;
  Prefix* parent = nullptr;
  const PrefixKey* key = nullptr;
};

// The tree of the prefixes that sequences have or had. One stays for as long as it has a block, a
// child or a path that ends there, so it can outlast its own pages, as it must behind a window.
// Every operation takes constant time, amortized.
class PrefixIndex {
 public:
  // For page ids from 0 up to `pages`, and prefixes of that many parts.
  PrefixIndex(int pages, int parts);
  PrefixIndex(const PrefixIndex&) = delete;
  PrefixIndex& operator=(const PrefixIndex&) = delete;

  bool empty() const { return prefixes_.empty(); }

  // Moves a path's hold from `parent` to the prefix that has these tokens more. A path starts from
  // null, and only then does the salt count.
  Prefix& Extend(Prefix* parent, std::span<const int32_t, kPageTokens> tokens,
                 const std::string& salt);
  void LetGo(Prefix& prefix);
  // No path that starts later finds this prefix, or any that extends it.
  void Withdraw(Prefix& prefix);

  bool Contains(int32_t block) const { return places_[block].prefix != nullptr; }
  // Null if the block is not in the index.
  const Prefix* PrefixOf(int32_t block) const { return places_[block].prefix; }
  // How many prefixes have that part.
  int count(int part) const { return counts_[part]; }
  // Requires that the prefix lacks that part, and that the block is not in the index.
  void Insert(int32_t block, Prefix& prefix, int part);
  // Does nothing if the block is not in the index.
  void Erase(int32_t block);

 private:
  struct Place {
    Prefix* prefix = nullptr;
    int part = 0;
  };

  std::unordered_map<PrefixKey, Prefix, absl::Hash<PrefixKey>> prefixes_;
  std::vector<Place> places_;  // By block.
  std::vector<int> counts_;    // By part.
  uint64_t last_serial_ = 0;
};

}  // namespace weft
