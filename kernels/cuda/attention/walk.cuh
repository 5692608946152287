// One block's pass over an item's keys: queries times keys, softmax, and weights times values, on
// tensor cores. Rows are always the A operand, and scores stay in registers.
//
// In a narrow tile every warp computes all the scores. Memory is the limit there, and this way no
// sum is divided among warps. With two slabs, a wide tile's warps do so in pairs, since a row's
// sums would not fit the registers of one.
#pragma once

#include <cmath>

#include "kernels/cuda/attention/append.cuh"
#include "kernels/cuda/attention/cache.cuh"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/products.cuh"
#include "kernels/cuda/attention/ring.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

// A key lies (row - group * (key - first_position)) packed rows behind a row, which sees it if that
// is in [0, group * window). `behind` is that distance for the tile's first row and key.
template <typename S, int kGroups>
__device__ __forceinline__ void Mask(const Params& params, int behind,
                                     float (&scores)[S::kRowFragments][kGroups][4]) {
  const int reach = params.group * params.window;
  if (behind >= params.group * (8 * kGroups - 1) && behind + S::kRows <= reach) return;
  const int lane = Thread() % kWarpSize;
  behind += 16 * S::RowFragment(0) + lane / 4 - params.group * (lane % 4 * 2);
#pragma unroll
  for (int m = 0; m < S::kRowFragments; ++m) {
#pragma unroll
    for (int n = 0; n < kGroups; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t distance = behind + 16 * m + i / 2 * 8 - params.group * (8 * n + i % 2);
        if (distance >= static_cast<uint32_t>(reach)) scores[m][n][i] = -INFINITY;
      }
    }
  }
}

// From a tile's dot products to what Weight() takes. `behind` is as for Mask().
template <typename S>
__device__ __forceinline__ void CapAndMask(const Params& params, int behind,
                                           Scores (&scores)[S::kRowFragments]) {
  if (params.cap_slope != 0) {
#pragma unroll
    for (Scores& fragment : scores) Cap(fragment, params.cap_slope);
  }
  Mask<S>(params, behind, scores);
}

// Adds the keys and values of the tile that starts at `key`.
template <typename Half, typename S, typename Ring>
__device__ __forceinline__ void AddTile(const Params& params, const Task& task, int key,
                                        uint32_t queries, Ring& ring,
                                        FragmentSums<S> (&sums)[S::kRowFragments]) {
  Scores scores[S::kRowFragments] = {};
#pragma unroll
  for (int slab = 0; slab < S::kSlabs; ++slab) {
    MultiplyKeys<Half, S>(queries + slab * S::kQueryTileBytes, ring.TakeKeys(key, slab), scores);
  }
  uint32_t values = ring.TakeValues(key);
  CapAndMask<S>(params, task.first_row - params.group * (key - task.first_position), scores);
  MoveReferences<S>(scores, params.scale, sums);

  constexpr int kSteps = kTileKeys / 16;
  uint32_t weights[kSteps][S::kRowFragments][4];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int m = 0; m < S::kRowFragments; ++m) {
      // Nothing reads these two. Clearing them frees, between tiles, registers that 32 rows need.
      if (S::kRowFragments > 1 && step == 0) sums[m].sum[1] = sums[m].sum[3] = 0;
      sums[m].template Weigh<Half>(scores[m], step, params.scale, weights[step][m]);
    }
    MultiplyValues<Half, S>(weights[step], values, step, sums);
  }
#pragma unroll
  for (int slab = 1; slab < S::kSlabs; ++slab) {
    values = ring.TakeValues(key, slab);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      MultiplyValues<Half, S>(weights[step], values, step, sums, slab);
    }
  }
}

// Adds the task's keys to `sums`, which start empty. On return no warp still reads the queries.
template <typename Half, typename S>
__device__ __forceinline__ void Walk(const Params& params, const Task& task, char* shared,
                                     FragmentSums<S> (&sums)[S::kRowFragments]) {
  int key = task.first_key & -kTileKeys;
  const CachedTiles<Half, S> tiles(params, task, key);
  AwaitEarlierKernels();
  if constexpr (S::kNarrow) {
    if (task.appenders > 0) AppendOnce<Half, S::kSlabs>(params, task);
  }

  CopyRing<S, CachedTiles<Half, S>> ring(shared, tiles, key);
  LoadQueries<Half, S>(params, task, shared);

  constexpr int kVectors = FragmentSums<S>::kVectors;
  constexpr int kTotalStride = S::kTotalInRegisters ? 1 : kThreads;
  // Nothing reads these zeros. Without them, ptxas keeps the registers through the whole kernel.
  float4 total_in_registers[S::kRowFragments * kVectors] = {};
  const auto total = [&](int m) {
    if constexpr (S::kTotalInRegisters) return total_in_registers + m * kVectors;
    return reinterpret_cast<float4*>(params.totals) +
           ((blockIdx.x * S::kRowFragments + m) * kVectors * kThreads + Thread());
  };

  while (true) {
    do {
      AddTile<Half, S>(params, task, key, SharedAddress(shared), ring, sums);
      key += kTileKeys;
    } while (key < min(PieceEnd(key - 1), task.end_key));

    if (key > PieceEnd(task.first_key)) {
#pragma unroll
      for (int m = 0; m < S::kRowFragments; ++m) sums[m].FoldOnto(total(m), kTotalStride);
    }
    if (key >= task.end_key) break;
#pragma unroll
    for (int m = 0; m < S::kRowFragments; ++m) {
      sums[m].Save(total(m), kTotalStride);
      sums[m] = {};
    }
  }
  ring.Drain();
}

}  // namespace weft::cuda::attention
