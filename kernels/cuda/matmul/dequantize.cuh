// From a lane's share of a unit (layout.h) to mma operands, in registers.
//
// A masked integer code is a subnormal number as it stands. One FMA scales it to a normal one and
// takes the zero point off, both exactly; a second applies the scale, with the only rounding.
//
// A minifloat's bits move to where a 16-bit float has them, and one FMA makes up for the different
// bias of the exponent. For FP4 it also applies the scale. Neither rounds.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/layout.h"

namespace weft::cuda {

inline constexpr uint32_t kBothHalves = 0x00010001u;
inline constexpr uint32_t kSignBits = 0x8000 * kBothHalves;

template <typename Half>
inline constexpr int kExponentBits = std::is_same_v<Half, F16> ? 5 : 8;
template <typename Half>
inline constexpr int kMantissaBits = 15 - kExponentBits<Half>;

// Two equal powers of two: the largest of the type, divided by 2^down.
template <typename Half>
__device__ constexpr uint32_t LargestPowerPair(int down) {
  return (((1 << kExponentBits<Half>)-2 - down) << kMantissaBits<Half>)*kBothHalves;
}

template <typename Half>
__device__ __forceinline__ uint32_t MultiplyPairs(uint32_t a, uint32_t b) {
  return Half::FmaPairs(a, b, /*negative zeros*/ kSignBits);
}

// Each of the low four nibbles of `selector` names a byte of the eight.
__device__ __forceinline__ uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

// (bits & mask) | others, in one instruction.
__device__ __forceinline__ uint32_t MaskAndMerge(uint32_t bits, uint32_t mask, uint32_t others) {
  uint32_t merged;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(merged) : "r"(bits), "r"(mask), "r"(others));
  return merged;
}

// This and the next give places 2 * pair and 2 * pair + 1 of those in `word`.
template <typename Half, int kBits>
__device__ __forceinline__ uint32_t CentredIntegers(uint32_t word, int pair, uint32_t offsets) {
  constexpr uint32_t kMask = ((1u << kBits) - 1) * kBothHalves;
  const int shift = ShiftInWord(kBits, 2 * pair);
  // A code may stay anywhere in the low byte of its half.
  const uint32_t codes = (word >> (shift / 8 * 8)) & (kMask << (shift % 8));
  return Half::FmaPairs(codes, LargestPowerPair<Half>(shift % 8), offsets);
}

template <typename Half, int kBits>
__device__ __forceinline__ uint32_t WidenedMinifloats(uint32_t word, int pair) {
  // Half of a minifloat's bits are its exponent.
  constexpr int kLowestBit = kMantissaBits<Half> - (kBits / 2 - 1);
  constexpr uint32_t kMask = (((1u << (kBits - 1)) - 1) << kLowestBit) * kBothHalves;
  const int at = ShiftInWord(kBits, 2 * pair);
  const uint32_t magnitudes =
      at < kLowestBit ? word << (kLowestBit - at) : word >> (at - kLowestBit);
  return MaskAndMerge(magnitudes, kMask, word << (16 - kBits - at) & kSignBits);
}

// The two bytes of an FP4 group's word that `selector` puts in a half each, as numbers. In bf16
// they are as many times larger as the widened codes are smaller.
template <typename Half>
__device__ __forceinline__ uint32_t Fp4Scales(uint32_t word, uint32_t selector) {
  constexpr int kShift = kFp4ScaleShift + kMantissaBits<Half> - kMantissaBits<F16>;
  constexpr uint32_t kRaise = ((1 << kExponentBits<Half>)-(1 << kExponentBits<F16>))
                              << kMantissaBits<Half>;
  return (PermuteBytes(word, 0, selector) << kShift) + kRaise * kBothHalves;
}

// [step][16 columns]. A step takes 16 rows of the unit.
using WeightOperands = uint32_t[2][2][4];

// `scales` has a pair for each of the lane's columns: the scale and the offset of integers, or the
// scale of each step of FP4.
template <typename Half, Coding kCoding>
__device__ __forceinline__ void Dequantize(const uint32_t (&words)[BitsOf(kCoding)],
                                           const uint32_t (&scales)[4], WeightOperands& operands) {
  constexpr int kBits = BitsOf(kCoding);
  constexpr int kWordPairs = 16 / kBits;
  constexpr int kFp8Bias = 7;
#pragma unroll
  for (int column = 0; column < 4; ++column) {
    uint32_t halves[2];
    Splat(scales[column], halves[0], halves[1]);
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const int step = pair / 2;
      uint32_t value = words[(column / 2 * kBits / 4 + pair / kWordPairs) * 2 + column % 2];
      if constexpr (IsMinifloat(kCoding)) {
        value = MultiplyPairs<Half>(
            WidenedMinifloats<Half, kBits>(value, pair % kWordPairs),
            kCoding == Coding::kFp4 ? halves[step] : LargestPowerPair<Half>(kFp8Bias));
      } else if constexpr (kCoding != Coding::kDense) {
        value = MultiplyPairs<Half>(
            CentredIntegers<Half, kBits>(value, pair % kWordPairs, halves[1]), halves[0]);
      }
      operands[step][column / 2][pair % 2 * 2 + column % 2] = value;
    }
  }
}

}  // namespace weft::cuda
