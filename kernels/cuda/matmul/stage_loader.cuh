// The copies that fill one stage of the matmul's pipeline, and where they put things.
//
// A stage is, in bytes:
//   inputs   [tokens][units][64], with the units of odd tokens swapped in pairs, so that the two
//            tokens that a quarter of a warp reads lie in different banks
//   weights  [strips][units][128 * bits], as in device memory
//   scales   [strips][units][128], filled only for a unit that opens a group
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {

inline constexpr int kVectorBytes = 16;
inline constexpr int kWarpBytes = kWarpSize * kVectorBytes;

template <int kBits, Tile kTile>
struct StageLayout {
  static_assert(kTile.stage_units % 2 == 0 && kUnitMultiple % kTile.stage_units == 0);
  static constexpr int kBytes = kTile.stage_bytes(kBits);
  static constexpr int kUnitInputBytes = kUnitRows * 2;
  static constexpr int kTokenBytes = kTile.stage_units * kUnitInputBytes;
  static constexpr int kUnitBytes = UnitWords(kBits) * 4;
  static constexpr int kGroupBytes = kStripColumns * 4;

  static __device__ constexpr int Inputs(int token, int unit) {
    return token * kTokenBytes + (unit ^ (token & 1)) * kUnitInputBytes;
  }
  static __device__ constexpr int Weights(int strip, int unit) {
    return kTile.input_bytes() + (strip * kTile.stage_units + unit) * kUnitBytes;
  }
  static __device__ constexpr int Scales(int strip, int unit) {
    return Weights(kTile.strips(), 0) + (strip * kTile.stage_units + unit) * kGroupBytes;
  }
};

// A thread's place in the work of its block.
template <Tile kTile>
struct Place {
  int lane = threadIdx.x % kWarpSize;
  int warp = threadIdx.x / kWarpSize;
  int token_warp = kTile.token_warps == 1 ? 0 : warp / kTile.strip_warps;
  int token_in_block = token_warp * kTile.warp_tokens;
  int strip_in_block = warp % kTile.strip_warps * kTile.warp_strips;
  int block_token = blockIdx.x * kTile.tokens();
  int strip = blockIdx.y * kTile.strips() + strip_in_block;

  // A warp past the matrix's edge repeats the last strip, and writes nothing.
  __device__ size_t StripToRead(const PackedMatrix& matrix, int i) const {
    return min(strip + i, matrix.strips - 1);
  }
};

// Each call of a Load function moves on by a stage.
template <int kBits, Tile kTile>
class StageLoader {
  using Layout = StageLayout<kBits, kTile>;
  static constexpr int kTokenThreads = Layout::kTokenBytes / kVectorBytes;
  static constexpr int kTokensAtOnce = kTile.threads() / kTokenThreads;
  static constexpr int kStripBytes = kTile.stage_units * Layout::kUnitBytes;
  static_assert(kStripBytes % (kTile.token_warps * kWarpBytes) == 0);

 public:
  __device__ StageLoader(const MatmulParams& params, const Place<kTile>& place, int first_unit) {
    const PackedMatrix& matrix = params.matrix;
    const int share = place.token_warp * kWarpBytes + place.lane * kVectorBytes;
    weights_to_ = Layout::Weights(place.strip_in_block, 0) + share;

    // Eight lanes watch each unit of the stage for the start of a group. The first unit's group is
    // not theirs to load.
    const int unit = place.lane / 8;
    group_units_ = matrix.group_units;
    groups_per_stage_ = kTile.stage_units / group_units_;
    units_over_ = kTile.stage_units % group_units_;
    group_ = (first_unit + unit) / group_units_;
    unit_in_group_ = (first_unit + unit) % group_units_;
    first_group_ = unit < kTile.stage_units && place.token_warp == 0 ? first_unit / group_units_
                                                                     : matrix.groups + 4;
    scales_to_ = Layout::Scales(place.strip_in_block, 0) + place.lane * kVectorBytes;
#pragma unroll
    for (int i = 0; i < kTile.warp_strips; ++i) {
      const size_t strip = place.StripToRead(matrix, i);
      weights_[i] = reinterpret_cast<const char*>(matrix.words) +
                    (strip * matrix.units + first_unit) * Layout::kUnitBytes + share;
      scales_[i] = matrix.scales + strip * matrix.groups * kStripColumns + place.lane % 8 * 4;
    }

    const int token = threadIdx.x / kTokenThreads;
    const int vector = threadIdx.x % kTokenThreads;
    const int row = first_unit * kUnitRows + vector * 8;
    inputs_to_ = Layout::Inputs(token, vector / 4) + vector % 4 * kVectorBytes;
    inputs_ = static_cast<const uint16_t*>(params.in.data) +
              (place.block_token + token) * params.in.stride + row;
    input_stride_ = kTokensAtOnce * params.in.stride;
    input_bytes_left_ = (params.in.columns - row) * 2;
    tokens_left_ = min(kTile.tokens(), params.in.rows - place.block_token) - token;
  }

  __device__ void LoadWeights(uint32_t stage) {
#pragma unroll
    for (int i = 0; i < kTile.warp_strips; ++i) {
#pragma unroll
      for (int at = 0; at < kStripBytes; at += kTile.token_warps * kWarpBytes) {
        CopyAsync(stage + weights_to_ + i * kStripBytes + at, weights_[i] + at);
      }
      weights_[i] += kStripBytes;
    }
    if constexpr (kBits != kDenseBits) LoadScales(stage);
  }

  // Inputs past the last are zeros. Tokens past the last are left as they are: they meet no other.
  __device__ void LoadInputs(uint32_t stage) {
    const int bytes = max(0, min(kVectorBytes, input_bytes_left_));
#pragma unroll
    for (int i = 0; i * kTokensAtOnce < kTile.tokens(); ++i) {
      if (i * kTokensAtOnce < tokens_left_) {
        CopyAsyncPadded(stage + inputs_to_ + i * kTokensAtOnce * Layout::kTokenBytes,
                        inputs_ + i * input_stride_, bytes);
      }
    }
    inputs_ += kTile.stage_units * kUnitRows;
    input_bytes_left_ -= Layout::kTokenBytes;
  }

 private:
  __device__ void LoadScales(uint32_t stage) {
    if (unit_in_group_ == 0 && group_ > first_group_) {
#pragma unroll
      for (int i = 0; i < kTile.warp_strips; ++i) {
        CopyAsync(stage + scales_to_ + i * kTile.stage_units * Layout::kGroupBytes,
                  scales_[i] + group_ * kStripColumns);
      }
    }
    group_ += groups_per_stage_;
    unit_in_group_ += units_over_;
    if (unit_in_group_ >= group_units_) {
      unit_in_group_ -= group_units_;
      ++group_;
    }
  }

  const char* weights_[kTile.warp_strips];
  int weights_to_;

  const uint32_t* scales_[kTile.warp_strips];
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
  int input_bytes_left_;
  int tokens_left_;
};

}  // namespace weft::cuda
