// out = epilogue(in * matrix), with mma.sync.
//
// Layout: layout.h for the weights, stage.cuh for shared memory. Weights are always the 16x16
// operand of mma.m16n8k16, and 8 tokens the other, so a small batch wastes little. Every warp both
// loads and sums.
//
// Order of summation: sums.cuh.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/finish.cuh"
#include "kernels/cuda/matmul/instances.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/prologue.cuh"
#include "kernels/cuda/matmul/stage.cuh"
#include "kernels/cuda/matmul/sums.cuh"
#include "kernels/cuda/matmul/tiles.h"
#include "kernels/cuda/matmul/weight_loader.cuh"
#include "kernels/cuda/matmul/weight_reader.cuh"

namespace weft::cuda {

// Multiplies the units of each stage in turn.
template <typename Half, Tile kTile>
class StageMultiplier {
  using Layout = StageLayout<kTile>;

 public:
  __device__ StageMultiplier(const PackedMatrix& matrix, const Share& share)
      : reader_(matrix, share),
        inputs_at_{Layout::Inputs(share.lane % 8, share.lane / 8),
                   Layout::Inputs(share.lane % 8, share.lane / 8 + Layout::kUnitVectors)} {}

  __device__ void Multiply(uint32_t stage, int unit, Sums<kTile>& sums) {
    WeightOperands weights;
    reader_.Read(stage, unit, weights, sums, /*settle=*/[] {});
#pragma unroll
    for (int octet = 0; octet < kTile.tokens / kMmaTokens; ++octet) {
      uint32_t inputs[4];
      LoadMatrices(inputs,
                   stage + inputs_at_[unit % 2] + Layout::Inputs(octet * kMmaTokens, unit / 2 * 8));
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        Half::Mma(sums[0][octet], weights[step][0], inputs[2 * step], inputs[2 * step + 1]);
        Half::Mma(sums[1][octet], weights[step][1], inputs[2 * step], inputs[2 * step + 1]);
      }
    }
  }

  __device__ void EndPiece(Sums<kTile>& sums) const { reader_.EndPiece(sums); }

 private:
  ReaderFor<Half, kTile> reader_;
  int inputs_at_[2];  // For even and odd units.
};

// Waits for the oldest of the `stages - 1` that are on their way.
template <int kMostStages>
__device__ __forceinline__ void AwaitOldestStage(int stages) {
  AwaitCopies<kMostStages - 2>();
  if constexpr (kMostStages > 2) {
    if (stages < kMostStages) AwaitOldestStage<kMostStages - 1>(stages);
  }
}

template <typename Half, Tile kTile>
__device__ __forceinline__ void SumWithMma(const MatmulParams& params, const Share& share,
                                           float* shared, Totals<kTile>& totals) {
  const uint32_t first_stage = SharedAddress(shared);
  constexpr int kStageBytes = kTile.stage_bytes();
  const uint32_t last_stage = first_stage + (params.stages - 1) * kStageBytes;
  WeightLoader<kTile> weights(params.matrix, share);
  InputLoader<kTile, kTile.threads()> inputs(params.in, share, threadIdx.x);
  StageMultiplier<Half, kTile> multiplier(params.matrix, share);
  const auto load_inputs = [&](uint32_t stage) {
    inputs.Load(stage);
    inputs.Advance(1);
    CommitCopies();
  };

  // The first weights are on their way while the kernel that makes the inputs still runs.
#pragma unroll 1
  for (uint32_t stage = first_stage; stage < last_stage; stage += kStageBytes) weights.Load(stage);
  if (AwaitInputs<Half>(params, shared)) __syncthreads();
#pragma unroll 1
  for (uint32_t stage = first_stage; stage < last_stage; stage += kStageBytes) load_inputs(stage);

  uint32_t stage = last_stage;
  FoldPieces<kTile>(params.matrix, share, totals, [&](int stages, Sums<kTile>& piece) {
#pragma unroll 1
    do {
      const uint32_t spent = stage;
      stage = stage == last_stage ? first_stage : stage + kStageBytes;
      AwaitOldestStage<kTile.most_stages()>(params.stages);
      __syncthreads();
#pragma unroll
      for (int unit = 0; unit < kTile.stage_units; ++unit) {
        multiplier.Multiply(stage, unit, piece);
        if (unit == 0) weights.Load(spent);
        if (unit == kTile.stage_units / 2 - 1) load_inputs(spent);
      }
    } while (--stages > 0);
    multiplier.EndPiece(piece);
  });
  AwaitCopies<0>();
}

template <typename Half, Coding kCoding, int kIndex>
__global__ void __launch_bounds__(TileAt(kCoding, kIndex).threads(), 1)
    MultiplyTile(const __grid_constant__ MatmulParams params) {
  constexpr Tile kTile = TileAt(kCoding, kIndex);
  static_assert(kTile.shared_bytes(kTile.least_stages()) <=
                (kTile.narrow() ? 1 : 2) * kSmallestSharedHalf);
  extern __shared__ __align__(128) float shared[];

  if (!BlockHasRows(params)) return;
  const int warp = threadIdx.x / kWarpSize;
  Totals<kTile> totals = {};
  SumWithMma<Half, kTile>(params, ShareOf<kTile>(params, warp), shared, totals);
  FinishTile<Half, kTile>(params, warp, totals, shared);
}

template <typename Half>
struct MmaFamily {
  static constexpr TileKind kKind = TileKind::kMma;
  template <Coding kCoding, int kIndex>
  static MatmulFunction Instance() {
    return MultiplyTile<Half, kCoding, kIndex>;
  }
};

}  // namespace weft::cuda
