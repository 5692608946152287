// Turns a page of latents, [16 tokens][size], into the keys that attention scores, [size][16].
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// Every instruction set interleaves vectors of this width in one step.
inline constexpr int kSquare = 8;
using SquareRow = uint16_t __attribute__((vector_size(2 * kSquare)));

// Interleaving the upper rows with the lower ones moves one bit of the row's index into the
// column's, and one back. Three rounds exchange them all.
WEFT_INLINE void TransposeSquare(SquareRow (&rows)[kSquare]) {
  WEFT_UNROLL
  for (int round = 0; round < 3; ++round) {
    SquareRow mixed[kSquare];
    WEFT_UNROLL
    for (int i = 0; i < kSquare; i += 2) {
      const SquareRow a = rows[i / 2];
      const SquareRow b = rows[(kSquare + i) / 2];
      mixed[i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[i + 1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    }
    WEFT_UNROLL
    for (int i = 0; i < kSquare; ++i) rows[i] = mixed[i];
  }
}

static void Transpose(const std::byte* page, int size, std::byte* keys) {
  const auto* from = reinterpret_cast<const uint16_t*>(page);
  auto* to = reinterpret_cast<uint16_t*>(keys);
  int64_t channel = 0;
  for (; channel + kSquare <= size; channel += kSquare) {
    for (int64_t token = 0; token < kPageTokens; token += kSquare) {
      SquareRow rows[kSquare];
      WEFT_UNROLL
      for (int i = 0; i < kSquare; ++i) {
        rows[i] = Load<SquareRow>(from + (token + i) * size + channel);
      }
      TransposeSquare(rows);
      WEFT_UNROLL
      for (int i = 0; i < kSquare; ++i) {
        std::memcpy(to + (channel + i) * kPageTokens + token, &rows[i], sizeof(SquareRow));
      }
    }
  }
  for (; channel < size; ++channel) {
    for (int64_t token = 0; token < kPageTokens; ++token) {
      to[channel * kPageTokens + token] = from[token * size + channel];
    }
  }
}

}  // namespace weft::cpu
