// How a warp of the mma.sync kernel copies its own strip's weights and scales into a stage.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/stage.cuh"

namespace weft::cuda {

// Each Load moves on by a stage, and reads nothing once the block's units have run out. It does not
// branch, so that its instructions can hide among the mma's.
template <Tile kTile>
class WeightLoader {
  using Layout = StageLayout<kTile>;
  // With its half of any header.
  static constexpr int kUnitBytes = PairWords(kTile.coding) * 2;

 public:
  __device__ WeightLoader(const PackedMatrix& matrix, const Share& share) {
    weights_ = reinterpret_cast<const char*>(matrix.words) + share.lane * kVectorBytes +
               (share.strip_to_read * matrix.units + share.first_unit) * kUnitBytes;
    weights_to_ = Layout::Weights(share.strip_in_tile) + share.lane * kVectorBytes;
    units_left_ = share.units;

    // Eight lanes follow the groups that open at each unit of a stage. The first unit's group is
    // not theirs to load.
    const int unit = share.lane / 8;
    scales_ =
        matrix.scales + share.strip_to_read * matrix.groups * kStripColumns + share.lane % 8 * 4;
    scales_to_ = Layout::Scales(share.strip_in_tile) + share.lane * kVectorBytes;
    group_units_ = matrix.group_units;
    groups_per_stage_ = kTile.stage_units / group_units_;
    units_over_ = kTile.stage_units % group_units_;
    first_group_ = unit < kTile.stage_units ? share.first_unit / group_units_ : INT32_MAX;
    group_ = (share.first_unit + unit) / group_units_;
    unit_in_group_ = (share.first_unit + unit) % group_units_;
  }

  __device__ void Load(uint32_t stage) {
    constexpr int kBytes = kTile.strip_bytes();
    constexpr int kWhole = kBytes / kWarpBytes * kWarpBytes;
    const bool wanted = units_left_ > 0;
#pragma unroll
    for (int at = 0; at < kWhole; at += kWarpBytes) {
      CopyAsyncIf(wanted, stage + weights_to_ + at, weights_ + at);
    }
    if constexpr (kWhole < kBytes) {
      const bool inside = threadIdx.x % kWarpSize < (kBytes - kWhole) / kVectorBytes;
      CopyAsyncIf(wanted & inside, stage + weights_to_ + kWhole, weights_ + kWhole);
    }
    weights_ += kBytes;
    units_left_ -= kTile.stage_units;
    if constexpr (HasGroups(kTile.coding)) LoadScales(stage, wanted);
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
};

}  // namespace weft::cuda
