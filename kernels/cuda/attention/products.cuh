// The steps of attention over one tile in shared memory, on tensor cores. Serving (walk.cuh) and
// the library (kernels/attention) are both made of these.
#pragma once

#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

template <typename S>
using FragmentSums = RowSums<2 * S::kChannelFragments>;

// Adds the dot products of this warp's queries with 8 * kGroups keys, over one slab.
template <typename Half, typename S, int kGroups>
__device__ __forceinline__ void MultiplyKeys(uint32_t queries, uint32_t keys,
                                             float (&scores)[S::kRowFragments][kGroups][4]) {
  const uint32_t lane = threadIdx.x % kWarpSize;
  queries += S::Offset(16 * S::RowFragment(0) + lane % 16, lane / 16);
  const uint32_t key_offset = S::Offset(lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
  for (int step = 0; step < S::kHeadSize / S::kSlabs / 16; ++step) {
    uint32_t a[S::kRowFragments][4];
#pragma unroll
    for (int m = 0; m < S::kRowFragments; ++m) {
      LoadMatrices(a[m], S::Advance(queries, step) + 16 * m * S::kRowBytes);
    }
#pragma unroll
    for (int n = 0; n < kGroups / 2; ++n) {
      uint32_t b[4];
      LoadMatrices(b, keys + S::Advance(key_offset, step) + 16 * n * S::kRowBytes);
#pragma unroll
      for (int m = 0; m < S::kRowFragments; ++m) {
        Half::Mma(scores[m][2 * n], a[m], b[0], b[1]);
        Half::Mma(scores[m][2 * n + 1], a[m], b[2], b[3]);
      }
    }
  }
}

template <typename S, int kGroups>
__device__ __forceinline__ void MoveReferences(const float (&scores)[S::kRowFragments][kGroups][4],
                                               float scale,
                                               FragmentSums<S> (&sums)[S::kRowFragments]) {
  float largest[2 * S::kRowFragments];
  bool must_move = false;
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    largest[i] = Largest(scores[i / 2], i % 2, scale);
    must_move |= MustMove(sums[i / 2].reference[i % 2], largest[i]);
  }
  if (!__any_sync(kAllLanes, must_move)) return;
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    sums[i / 2].MoveReference(i % 2, NextReference(sums[i / 2].reference[i % 2], largest[i]));
  }
}

// Adds the weighted values [16 * step, 16 * step + 16) to the sums' channels in one slab.
template <typename Half, typename S, typename Sums>
__device__ __forceinline__ void MultiplyValues(const uint32_t (&weights)[S::kRowFragments][4],
                                               uint32_t values, int step,
                                               Sums (&sums)[S::kRowFragments], int slab = 0) {
  constexpr int kFragments = S::kChannelFragments / S::kSlabs;
  const uint32_t lane = threadIdx.x % kWarpSize;
  const uint32_t offset = S::Offset(lane % 16, lane / 16);
#pragma unroll
  for (int n = 0; n < kFragments; ++n) {
    const uint32_t fragment = S::ChannelFragment(n);
    if (!S::HasChunk(2 * fragment)) continue;
    uint32_t b[4];
    LoadMatricesTransposed(b, values + S::Advance(offset, fragment) + 16 * step * S::kRowBytes);
#pragma unroll
    for (int m = 0; m < S::kRowFragments; ++m) {
      const int first = 2 * (slab * kFragments + n);
      Half::Mma(sums[m].channels[first], weights[m], b[0], b[1]);
      Half::Mma(sums[m].channels[first + 1], weights[m], b[2], b[3]);
    }
  }
}

// Lays the sums out in `tile`, so that global memory can be written in whole lines.
// pack(fragment, side, two channels) gives the 16-bit pair.
template <typename S, typename Sums, typename Pack>
__device__ __forceinline__ void StageSums(const Sums (&sums)[S::kRowFragments], char* tile,
                                          Pack pack) {
  const uint32_t lane = Thread() % kWarpSize;
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    const Sums& fragment = sums[i / 2];
    const int side = i % 2;
    const uint32_t row = 16 * S::RowFragment(i / 2) + 8 * side + lane / 4;
#pragma unroll
    for (int n = 0; n < 2 * S::kChannelFragments; ++n) {
      const uint32_t chunk = 2 * S::ChannelFragment(n / 2) + n % 2;
      reinterpret_cast<uint32_t*>(tile + S::HeadOffset(row, chunk))[lane % 4] =
          pack(fragment, side, &fragment.channels[n][2 * side]);
    }
  }
}

template <typename Half, typename S>
__device__ __forceinline__ void StageOutput(const FragmentSums<S> (&sums)[S::kRowFragments],
                                            char* tile) {
  StageSums<S>(sums, tile, [](const FragmentSums<S>& fragment, int side, const float* pair) {
    return Normalize<Half>(pair[0], pair[1], fragment.sum[2 * side]);
  });
}

}  // namespace weft::cuda::attention
