// Gives a warp the units of each stage in turn, and keeps the current group's scales in registers.
//
// An FP8 scale has more bits than a 16-bit weight could take in, so it goes to the f32 sums. While
// a piece is summed, its sums are in units of the current group's scale: where a group opens they
// are multiplied by the old scale over the new one, and at the piece's end by the last scale.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/base/hopper.cuh"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/block_reader.cuh"
#include "kernels/cuda/matmul/dequantize.cuh"
#include "kernels/cuda/matmul/stage.cuh"
#include "kernels/cuda/matmul/sums.cuh"

namespace weft::cuda {

template <typename Half, Tile kTile>
class WeightReader {
  using Layout = StageLayout<kTile>;
  static constexpr Coding kCoding = kTile.coding;

 public:
  __device__ WeightReader(const PackedMatrix& matrix, const Share& share)
      : weights_at_(Layout::Weights(share.strip_in_tile) + share.lane * kVectorBytes),
        scales_at_(Layout::Scales(share.strip_in_tile) + share.lane / 4 * kVectorBytes),
        group_units_(matrix.group_units) {
    if constexpr (kCoding != Coding::kDense) {
      const int group = share.first_unit / group_units_;
      next_group_unit_ = (group + 1) * group_units_ - share.first_unit;
      const uint4 words = reinterpret_cast<const uint4*>(
          matrix.scales +
          (share.strip_to_read * matrix.groups + group) * kStripColumns)[share.lane / 4];
      memcpy(group_, &words, sizeof words);
    }
  }

  // `weights` must be added to `sums` next. `settle()` is called before those are touched.
  template <typename Settle>
  __device__ void Read(uint32_t stage, int unit, WeightOperands& weights, Sums<kTile>& sums,
                       const Settle& settle) {
    const bool opens_group = unit == next_group_unit_;
    const uint32_t group_at = stage + scales_at_ + unit * Layout::kGroupBytes;
    if constexpr (kCoding != Coding::kDense) {
      if constexpr (kCoding != Coding::kFp8) LoadSharedIf(opens_group, group_, group_at);
      next_group_unit_ += opens_group ? group_units_ : 0;
      if (unit == kTile.stage_units - 1) next_group_unit_ -= kTile.stage_units;
    }
    uint32_t words[kTile.bits()];
#pragma unroll
    for (int vector = 0; vector < kTile.bits() / 4; ++vector) {
      LoadShared(words + 4 * vector,
                 stage + weights_at_ + unit * Layout::kUnitBytes + vector * kWarpBytes);
    }
    uint32_t scales[4] = {group_[0], group_[1], group_[2], group_[3]};
    if constexpr (kCoding == Coding::kFp4) TakeFp4Scales(opens_group, scales);
    Dequantize<Half, kCoding>(words, scales, weights);
    if constexpr (kCoding == Coding::kFp8) {
      if (opens_group) OpenFp8Group(group_at, sums, settle);
    }
  }

  __device__ void EndPiece(Sums<kTile>& sums) const {
    if constexpr (kCoding == Coding::kFp8) {
      float scales[4];
      memcpy(scales, group_, sizeof scales);
      ScaleColumns<kTile>(sums, scales);
    }
  }

 private:
  template <typename Settle>
  __device__ void OpenFp8Group(uint32_t group_at, Sums<kTile>& sums, const Settle& settle) {
    float ratios[4];
    memcpy(ratios, group_, sizeof ratios);
    LoadShared(group_, group_at);
#pragma unroll
    for (int i = 0; i < 4; ++i) ratios[i] = __fdividef(ratios[i], __uint_as_float(group_[i]));
    settle();
    ScaleColumns<kTile>(sums, ratios);
    Pin(sums);  // Ahead of the next wgmma's fence.
  }

  // A unit of NVFP4 takes the next two bytes of each word, and one of MXFP4 the next byte twice.
  __device__ void TakeFp4Scales(bool opens_group, uint32_t (&words)[4]) {
    constexpr uint32_t kFirstByteTwice = 0x4040;
    const bool takes_two = group_units_ < kFp4GroupScales;
    if (opens_group) bytes_taken_ = 0;
    const uint32_t selector = kFirstByteTwice + (takes_two ? 0x0100 : 0) + bytes_taken_ * 0x0101;
    bytes_taken_ += takes_two ? 2 : 1;
#pragma unroll
    for (uint32_t& word : words) word = Fp4Scales<Half>(word, selector);
  }

  int weights_at_;
  int scales_at_;
  int group_units_;
  int next_group_unit_ = 0;  // Counted from the start of the current stage.
  int bytes_taken_ = 0;      // A piece of FP4 starts with a group.
  uint32_t group_[4] = {};
};

template <typename Half, Tile kTile>
using ReaderFor = std::conditional_t<IsInBlocks(kTile.coding), BlockReader<Half, kTile>,
                                     WeightReader<Half, kTile>>;

}  // namespace weft::cuda
