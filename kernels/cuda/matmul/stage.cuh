// One stage of the matmul's pipeline in shared memory: how it is filled and how it is multiplied.
//
// A stage is, in bytes:
//   inputs   [tokens][units][64], with the units of odd tokens swapped in pairs, so that the two
//            tokens that a quarter of a warp reads lie in different banks
//   weights  [strips][units][128 * bits], as in device memory
//   scales   [strips][units][128], filled only for a unit that opens a group
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/dequantize.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {

inline constexpr int kVectorBytes = 16;
inline constexpr int kWarpBytes = kWarpSize * kVectorBytes;

template <Tile kTile>
struct StageLayout {
  static_assert(kTile.stage_units % 2 == 0 && kUnitMultiple % kTile.stage_units == 0);
  static constexpr int kUnitInputBytes = kUnitRows * 2;
  static constexpr int kTokenBytes = kTile.stage_units * kUnitInputBytes;
  static constexpr int kUnitBytes = UnitWords(kTile.bits) * 4;
  static constexpr int kGroupBytes = kStripColumns * 4;

  static __device__ constexpr int Inputs(int token, int unit) {
    return token * kTokenBytes + (unit ^ (token & 1)) * kUnitInputBytes;
  }
  static __device__ constexpr int Weights(int warp) {
    return kTile.input_bytes() + warp * kTile.stage_units * kUnitBytes;
  }
  static __device__ constexpr int Scales(int warp) {
    return Weights(kTileStrips) + warp * kTile.stage_units * kGroupBytes;
  }
};

// What a thread works on.
struct Share {
  int lane;
  int warp;
  // A warp past the matrix's edge repeats the last strip, and writes nothing.
  size_t strip_to_read;
  int first_token;
  int first_unit;
  int units;
};

// A lane's share of its warp's sums: [8 tokens][16 columns], then an mma's four results.
template <Tile kTile>
using Sums = float[kTile.tokens / kMmaTokens][2][4];

// Each call of a Load function moves on by a stage, and reads nothing once the block's units have
// run out. Neither branches, so that their instructions can hide among the mma's.
template <Tile kTile>
class StageLoader {
  using Layout = StageLayout<kTile>;
  static constexpr int kTokenThreads = Layout::kTokenBytes / kVectorBytes;
  static constexpr int kTokensAtOnce = kTileThreads / kTokenThreads;

 public:
  __device__ StageLoader(const MatmulParams& params, const Share& share) {
    const PackedMatrix& matrix = params.matrix;
    weights_ = reinterpret_cast<const char*>(matrix.words) + share.lane * kVectorBytes +
               (share.strip_to_read * matrix.units + share.first_unit) * Layout::kUnitBytes;
    weights_to_ = Layout::Weights(share.warp) + share.lane * kVectorBytes;
    units_left_ = share.units;

    // Eight lanes follow the groups that open at each unit of a stage. The first unit's group is
    // not theirs to load.
    const int unit = share.lane / 8;
    scales_ =
        matrix.scales + share.strip_to_read * matrix.groups * kStripColumns + share.lane % 8 * 4;
    scales_to_ = Layout::Scales(share.warp) + share.lane * kVectorBytes;
    group_units_ = matrix.group_units;
    groups_per_stage_ = kTile.stage_units / group_units_;
    units_over_ = kTile.stage_units % group_units_;
    first_group_ = unit < kTile.stage_units ? share.first_unit / group_units_ : INT32_MAX;
    group_ = (share.first_unit + unit) / group_units_;
    unit_in_group_ = (share.first_unit + unit) % group_units_;

    const int token = threadIdx.x / kTokenThreads;
    const int vector = threadIdx.x % kTokenThreads;
    const int row = share.first_unit * kUnitRows + vector * kVectorInputs;
    inputs_ = static_cast<const uint16_t*>(params.in.data) +
              (share.first_token + token) * params.in.stride + row;
    inputs_to_ = Layout::Inputs(token, vector / 4) + vector % 4 * kVectorBytes;
    input_stride_ = kTokensAtOnce * params.in.stride;
    inputs_left_ = min(params.in.columns, (share.first_unit + share.units) * kUnitRows) - row;
    tokens_left_ = params.in.rows - share.first_token - token;
  }

  __device__ void LoadWeights(uint32_t stage) {
    constexpr int kBytes = kTile.stage_units * Layout::kUnitBytes;
    const bool wanted = units_left_ > 0;
#pragma unroll
    for (int at = 0; at < kBytes; at += kWarpBytes) {
      CopyAsyncIf(wanted, stage + weights_to_ + at, weights_ + at);
    }
    weights_ += kBytes;
    units_left_ -= kTile.stage_units;
    if constexpr (kTile.bits != kDenseBits) LoadScales(stage, wanted);
  }

  // What lies past the last input or the last token is zero.
  __device__ void LoadInputs(uint32_t stage) {
    if (kTile.tokens < kTokensAtOnce && threadIdx.x >= kTile.tokens * kTokenThreads) return;
    const int tokens = inputs_left_ > 0 ? tokens_left_ : 0;
    const uint16_t* from = inputs_;
#pragma unroll
    for (int token = 0; token < kTile.tokens; token += kTokensAtOnce, from += input_stride_) {
      CopyAsyncOrZero(stage + inputs_to_ + token * Layout::kTokenBytes, from, token < tokens);
    }
    inputs_ += kTile.stage_units * kUnitRows;
    inputs_left_ -= kTile.stage_units * kUnitRows;
  }

 private:
  __device__ void LoadScales(uint32_t stage, bool wanted) {
    CopyAsyncIf(wanted & (unit_in_group_ == 0) & (group_ > first_group_), stage + scales_to_,
                scales_ + group_ * kStripColumns);
    unit_in_group_ += units_over_;
    const bool carries = unit_in_group_ >= group_units_;
    unit_in_group_ -= carries ? group_units_ : 0;
    group_ += groups_per_stage_ + carries;
  }

  const char* weights_;
  int weights_to_;
  int units_left_;

  const uint32_t* scales_;
  int scales_to_;
  int group_units_;
  int groups_per_stage_;
  int units_over_;
  int first_group_;
  int group_;
  int unit_in_group_;

  const uint16_t* inputs_;
  int inputs_to_;
  int64_t input_stride_;
  int inputs_left_;
  int tokens_left_;
};

// Multiplies the units of each stage in turn, and keeps the current group's scales in registers.
template <typename Half, Tile kTile>
class StageMultiplier {
  using Layout = StageLayout<kTile>;
  static constexpr int kBits = kTile.bits;

 public:
  __device__ StageMultiplier(const PackedMatrix& matrix, const Share& share)
      : inputs_at_{Layout::Inputs(share.lane / 4, 0) + share.lane % 4 * kVectorBytes,
                   Layout::Inputs(share.lane / 4, 1) + share.lane % 4 * kVectorBytes},
        weights_at_(Layout::Weights(share.warp) + share.lane * kVectorBytes),
        scales_at_(Layout::Scales(share.warp) + share.lane / 4 * kVectorBytes),
        group_units_(matrix.group_units) {
    if constexpr (kBits != kDenseBits) {
      const int group = share.first_unit / group_units_;
      next_group_unit_ = (group + 1) * group_units_ - share.first_unit;
      const uint4 words = reinterpret_cast<const uint4*>(
          matrix.scales +
          (share.strip_to_read * matrix.groups + group) * kStripColumns)[share.lane / 4];
      memcpy(group_, &words, sizeof words);
    }
  }

  __device__ void Multiply(uint32_t stage, int unit, Sums<kTile>& sums) {
    WeightOperands weights;
    FetchWeights(stage, unit, weights);
#pragma unroll
    for (int octet = 0; octet < kTile.tokens / kMmaTokens; ++octet) {
      uint32_t inputs[4];
      LoadShared(inputs,
                 stage + inputs_at_[unit % 2] + Layout::Inputs(octet * kMmaTokens, unit / 2 * 2));
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        Half::Mma(sums[octet][0], weights[step][0], inputs[2 * step], inputs[2 * step + 1]);
        Half::Mma(sums[octet][1], weights[step][1], inputs[2 * step], inputs[2 * step + 1]);
      }
    }
  }

 private:
  __device__ void FetchWeights(uint32_t stage, int unit, WeightOperands& weights) {
    if constexpr (kBits != kDenseBits) {
      const bool opens_group = unit == next_group_unit_;
      LoadSharedIf(opens_group, group_, stage + scales_at_ + unit * Layout::kGroupBytes);
      next_group_unit_ += opens_group ? group_units_ : 0;
      if (unit == kTile.stage_units - 1) next_group_unit_ -= kTile.stage_units;
    }
    uint32_t words[kBits];
#pragma unroll
    for (int vector = 0; vector < kBits / 4; ++vector) {
      LoadShared(words + 4 * vector,
                 stage + weights_at_ + unit * Layout::kUnitBytes + vector * kWarpBytes);
    }
    Dequantize<Half, kBits>(words, group_, weights);
  }

  int inputs_at_[2];  // For even and odd units.
  int weights_at_;
  int scales_at_;
  int group_units_;
  int next_group_unit_ = 0;  // Counted from the start of the current stage.
  uint32_t group_[4] = {};
};

}  // namespace weft::cuda
