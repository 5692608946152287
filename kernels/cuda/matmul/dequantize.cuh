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

// Places 2 * pair and 2 * pair + 1 of those in `word`.
template <typename Half, int kBits>
__device__ __forceinline__ uint32_t DequantizePair(uint32_t word, int pair, uint32_t scales,
                                                   uint32_t offsets) {
  constexpr uint32_t kNegativeZeros = 0x80008000u;
  constexpr uint32_t kMask = ((1u << kBits) - 1) * 0x00010001u;
  const int shift = ShiftInWord(kBits, 2 * pair);
  // A code may stay anywhere in the low byte of its half.
  const uint32_t codes = (word >> (shift / 8 * 8)) & (kMask << (shift % 8));
  const uint32_t centred = Half::FmaPairs(codes, LargestPowerPair<Half>(shift % 8), offsets);
  return Half::FmaPairs(centred, scales, kNegativeZeros);
}

// [step][16 columns]. A step takes 16 rows of the unit.
using WeightOperands = uint32_t[2][2][4];

// `group` has the word of each of the lane's columns.
template <typename Half, int kBits>
__device__ __forceinline__ void Dequantize(const uint32_t (&words)[kBits],
                                           const uint32_t (&group)[4], WeightOperands& operands) {
  constexpr int kWordPairs = 16 / kBits;
#pragma unroll
  for (int column = 0; column < 4; ++column) {
    uint32_t scales;
    uint32_t offsets;
    Splat(group[column], scales, offsets);
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const uint32_t word = words[(column / 2 * kBits / 4 + pair / kWordPairs) * 2 + column % 2];
      operands[pair / 2][column / 2][pair % 2 * 2 + column % 2] =
          kBits == kDenseBits
              ? word
              : DequantizePair<Half, kBits>(word, pair % kWordPairs, scales, offsets);
    }
  }
}

}  // namespace weft::cuda
