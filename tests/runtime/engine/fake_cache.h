// The fake model's pages. Its context is a hash of a sequence's tokens so far. Each table keeps the
// context after every position, and a recurrent state keeps the last one in each of its pages.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/batch.h"
#include "runtime/kv/cache_layout.h"

namespace weft {

// Its keys are not finite, and so neither are the logits of any row after it.
inline constexpr int32_t kNanToken = 1000;
inline constexpr uint64_t kNanContext = 0x7FF8000000000000;

uint64_t Chain(uint64_t hash, uint64_t value);
uint64_t NextContext(uint64_t context, int32_t token);

// Fails the test if a batch names a page that is stale, that holds something else, or that another
// of its sequences writes.
class FakeCache {
 public:
  FakeCache(int pages, CacheLayout layout);

  // `tokens` are those of the batch's rows. Gives the context after each.
  std::vector<uint64_t> Run(const Batch& batch, std::span<const int32_t> tokens);

 private:
  static constexpr int kState = -1;

  struct Entry {
    int table = kState;
    int position = kNone;  // Of a state, the rows that it has taken in.
    int32_t token = 0;     // Of a state, which of its pages this is.
    uint64_t context = 0;
  };

  void CheckExtents(const Batch& batch, int sequence) const;
  void CheckWritesAreExclusive(const Batch& batch);
  // Both give the context before `position`.
  uint64_t ReadTable(const Batch& batch, int sequence, int table, int position);
  uint64_t ReadState(std::span<const int32_t> state, int position) const;

  Entry& At(const PageRun& run, int position);
  std::span<const int32_t> State(const Batch& batch, int32_t name) const;
  int tables() const { return static_cast<int>(layout_.tables.size()); }

  CacheLayout layout_;
  std::vector<std::array<Entry, kPageTokens>> pages_;
  std::vector<int> mentions_;  // By page. All 0 between batches.
};

}  // namespace weft
