// Dropout's counter-based generator. A row of scores has a 64-bit key, from SplitMix64, and a draw
// is its column number through two keyed rounds of MurmurHash3's finalizer. Each draw stands alone,
// so every tiling and every device gets the same mask, and the backward pass stores none.
#pragma once

#include <cstdint>

#include "kernels/attention/problem.h"

namespace weft::attn {

WEFT_ANYWHERE uint64_t SplitMix(uint64_t state, uint64_t counter) {
  uint64_t x = state + (counter + 1) * 0x9E3779B97F4A7C15u;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
  x = (x ^ x >> 27) * 0x94D049BB133111EBu;
  return x ^ x >> 31;
}

WEFT_ANYWHERE uint64_t RowKey(const Problem& p, const Sequence& s, int query, int head) {
  const uint64_t matrix = static_cast<uint32_t>(s.index * p.heads + head);
  return SplitMix(p.seed, matrix << 32 | static_cast<uint32_t>(query));
}

// A Word is a uint32_t or a vector of them.
template <typename Word>
static WEFT_ANYWHERE Word Scramble(Word x) {
  x = (x ^ x >> 16) * 0x85EBCA6Bu;
  x = (x ^ x >> 13) * 0xC2B2AE35u;
  return x ^ x >> 16;
}

template <typename Word>
static WEFT_ANYWHERE auto IsDropped(const Problem& p, uint64_t row_key, Word key) {
  const Word first = Scramble(key + static_cast<uint32_t>(row_key));
  return Scramble(first ^ static_cast<uint32_t>(row_key >> 32)) < p.drop_below;
}

// A query that sees one key has dS = 0. But dropout scales its output, which is then rounded, so
// the usual formula would leave that rounding as the gradient.
WEFT_ANYWHERE bool SeesOneKey(const Problem& p, const Sequence& s, int query) {
  return p.EndKey(s, query) - p.FirstKey(s, query) == 1;
}

}  // namespace weft::attn
