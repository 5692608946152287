// WeightReader's counterpart for block_layout.h.
//
// A block's scale times its factor has more bits than a 16-bit float. So each weight is made in
// f32, and then rounded once. A code becomes a float by being put into the mantissa of a constant,
// which the same FMA that applies the scale takes off again.
#pragma once

#include "kernels/cuda/matmul/block_layout.h"
#include "kernels/cuda/matmul/dequantize.cuh"
#include "kernels/cuda/matmul/stage.cuh"
#include "kernels/cuda/matmul/sums.cuh"

namespace weft::cuda {

// A column's scale in one unit, and its offset. With kBlock6, the scales of the two steps.
__device__ __forceinline__ float2 ReadHeader(Coding coding, bool has_factors, uint32_t first,
                                             uint32_t second, int unit_in_pair) {
  const auto factor = [](uint32_t word, int byte) {
    return static_cast<float>(static_cast<int32_t>(word << (24 - 8 * byte)) >> 24);
  };
  if (coding == Coding::kLevels) {
    const float scale = F16::ToFloat(has_factors || unit_in_pair == 0 ? first : first >> 16);
    return {has_factors ? scale * factor(first, 2 + unit_in_pair) : scale, 0};
  }
  const uint32_t halves = has_factors || unit_in_pair == 0 ? first : second;
  const uint32_t factors = has_factors ? second >> 16 * unit_in_pair : 0x0101;
  return {F16::ToFloat(halves) * factor(factors, 0),
          F16::ToFloat(coding == Coding::kBlock6 ? halves : halves >> 16) * factor(factors, 1)};
}

// The levels, plus 128, of the low four nibbles.
__device__ __forceinline__ uint32_t LookUpLevels(uint32_t nibbles) {
  constexpr auto four = [](int first) {
    constexpr auto kLevels = std::to_array(kIq4Levels);
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i) word |= static_cast<uint32_t>(kLevels[first + i] + 128) << 8 * i;
    return word;
  };
  constexpr uint32_t kTable[] = {four(0), four(4), four(8), four(12)};
  const uint32_t within_eight = nibbles & 0x7777;
  return PermuteBytes(PermuteBytes(kTable[0], kTable[1], within_eight),
                      PermuteBytes(kTable[2], kTable[3], within_eight),
                      MaskAndMerge(nibbles >> 1, 0x4444, 0x3210));
}

template <typename Half, Tile kTile>
class BlockReader {
  using Layout = StageLayout<kTile>;
  static constexpr Coding kCoding = kTile.coding;
  static constexpr bool kHasTable = kCoding == Coding::kLevels;
  static constexpr int kHighBits = kTile.bits() - 4;

 public:
  __device__ BlockReader(const PackedMatrix& matrix, const Share& share)
      : weights_at_(Layout::Weights(share.strip_in_tile)),
        lane_(share.lane),
        has_factors_(matrix.has_factors),
        bias_(kHasTable ? 32768 + 128 : 128 + matrix.zero) {}

  template <typename Settle>
  __device__ void Read(uint32_t stage, int unit, WeightOperands& weights, Sums<kTile>& /*sums*/,
                       const Settle& /*settle*/) const {
    const uint32_t pair = stage + weights_at_ + unit / 2 * PairWords(kCoding) * 4;
    uint32_t nibbles[4];
    uint32_t high[2] = {};
    uint32_t header[2] = {};
    LoadShared(nibbles, pair + unit % 2 * UnitWords(kTile.bits()) * 4 + lane_ * kVectorBytes);
    LoadLaneWords<kHighBits>(high, pair + HighBitsAt(kCoding, unit % 2) * 4);
    LoadLaneWords<HeaderWords(kCoding)>(header, pair + HeaderAt(kCoding) * 4);

    // The four lanes that share four columns work out one each.
    float2 own = ReadHeader(kCoding, has_factors_, header[0], header[1], unit % 2);
    if constexpr (kCoding != Coding::kBlock6) own.y = fmaf(own.x, -bias_, own.y);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const float first = __shfl_sync(kAllLanes, own.x, column, 4);
      const float second = __shfl_sync(kAllLanes, own.y, column, 4);
      const uint32_t bytes[2] = {Codes(nibbles, high, column, 0), Codes(nibbles, high, column, 1)};
#pragma unroll
      for (int place = 0; place < 8; place += 2) {
        const int step = place / 4;
        const float scale = kCoding == Coding::kBlock6 && step == 1 ? second : first;
        const float offset = kCoding == Coding::kBlock6 ? scale * -bias_ : second;
        weights[step][column / 2][place % 4 + column % 2] =
            Half::Pack(fmaf(Biased(bytes, place), scale, offset),
                       fmaf(Biased(bytes, place + 1), scale, offset));
      }
    }
  }

  __device__ void EndPiece(Sums<kTile>& /*sums*/) const {}

 private:
  template <int kWords>
  __device__ void LoadLaneWords(uint32_t (&to)[2], uint32_t first_lane) const {
    if constexpr (kWords > 0) LoadSharedWords<kWords>(to, first_lane + lane_ * kWords * 4);
  }

  // Half of a column's codes, a byte each.
  static __device__ uint32_t Codes(const uint32_t (&nibbles)[4], const uint32_t (&high)[2],
                                   int column, int half) {
    if constexpr (kHasTable) return LookUpLevels(nibbles[column] >> 16 * half);
    const uint32_t low = nibbles[column] >> 4 * half & 0x0F0F0F0F;
    if constexpr (kHighBits == 0) return low;
    const int shift = HighBitsShift(kCoding, column, half);
    const uint32_t word = high[shift / 8];
    return MaskAndMerge(shift % 8 < 4 ? word << (4 - shift % 8) : word >> (shift % 8 - 4),
                        ((1u << kHighBits) - 1) * 0x10101010, low);
  }

  // 128 plus a code, or 32,768 plus a byte of the table.
  static __device__ float Biased(const uint32_t (&bytes)[2], int place) {
    const int nibble = ShiftInWord(4, place) / 4;
    return __uint_as_float(
        kHasTable ? PermuteBytes(bytes[nibble / 4], 0x47000000, 0x7404 | nibble % 4 << 4)
                  : PermuteBytes(bytes[nibble % 2], 0x43000000, 0x7044 | nibble / 2 << 8));
  }

  int weights_at_;
  int lane_;
  bool has_factors_;
  float bias_;
};

}  // namespace weft::cuda
