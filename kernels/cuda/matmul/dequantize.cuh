// From a lane's share of a unit (layout.h) to mma operands, in registers.
//
// A masked code is a subnormal number as it stands. One FMA scales it to a normal one and takes the
// zero point off, both exactly; a second applies the scale, with the only rounding.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/layout.h"

namespace weft::cuda {

// Two equal powers of two: the largest of the type, divided by 2^down.
template <typename Half>
__device__ constexpr uint32_t LargestPowerPair(int down) {
  return (std::is_same_v<Half, F16> ? (30 - down) << 10 : (254 - down) << 7) * 0x00010001u;
}

// Rows 2 * pair and 2 * pair + 1 of those in `word`. `group` is the column's word of its group.
template <typename Half, int kBits>
__device__ __forceinline__ uint32_t DequantizePair(uint32_t word, int pair, uint32_t group) {
  constexpr uint32_t kNegativeZeros = 0x80008000u;
  constexpr uint32_t kMask = ((1u << kBits) - 1) * 0x00010001u;
  const int shift = ShiftInWord(kBits, 2 * pair);
  // A code may stay anywhere in the low byte of its half.
  const uint32_t codes = (word >> (shift / 8 * 8)) & (kMask << (shift % 8));
  const uint32_t centred =
      Half::FmaPairs(codes, LargestPowerPair<Half>(shift % 8), HighTwice(group));
  return Half::FmaPairs(centred, LowTwice(group), kNegativeZeros);
}

// The operand for 16 of a strip's columns (`half`) and half of each lane's rows (`step`).
template <typename Half, int kBits>
__device__ __forceinline__ void WeightOperand(const uint32_t (&words)[kBits],
                                              const uint32_t (&group)[4], int half, int step,
                                              uint32_t (&operand)[4]) {
  constexpr int kWordPairs = 16 / kBits;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int pair = 2 * step + i / 2;
    const uint32_t word = words[(half * kBits / 4 + pair / kWordPairs) * 2 + i % 2];
    if constexpr (kBits == kDenseBits) {
      operand[i] = word;
    } else {
      operand[i] = DequantizePair<Half, kBits>(word, pair % kWordPairs, group[2 * half + i % 2]);
    }
  }
}

}  // namespace weft::cuda
