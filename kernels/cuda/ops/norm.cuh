// The RMS or layer norm of one row, by a block's first kNormThreads threads. The norm's own kernel
// and the matmuls that norm their inputs share this code, and so give the same bits.
//
// Layout: the row is dealt round the threads as vectors of four. Each pass reads it again, from L1.
//
// Order of summation: a thread sums its values in order, ReduceWarp sums the threads of a warp, and
// the warps are added from left to right.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"
#include "kernels/cuda/ops/block.cuh"
#include "kernels/cuda/ops/kernels.h"

namespace weft::cuda {

inline constexpr int kNormWarps = kNormThreads / kWarpSize;
// How many columns the threads cover with a vector each.
inline constexpr int kNormSweep = 4 * kNormThreads;

__device__ __forceinline__ void SyncNormThreads() {
  constexpr int kBarrier = 15;  // Clear of those that the matmuls use.
  SyncThreadsAt<kNormThreads>(kBarrier);
}

// Rows are padded to whole vectors, so the last one may be read whole.
__device__ __forceinline__ float4 VectorAt(const float* row, int width, int column) {
  return column < width ? *reinterpret_cast<const float4*>(row + column) : float4{};
}

// The scale is read last, and a step has long since pushed it out of L2.
__device__ __forceinline__ void PrefetchScale(const NormView& norm) {
  constexpr int kLineFloats = 32;
#pragma unroll 1
  for (int i = threadIdx.x * kLineFloats; i < norm.width; i += kNormThreads * kLineFloats) {
    PrefetchToL2(norm.scale + i);
  }
}

// The mean of x - center, or of its square. `warp_sums` is shared memory.
__device__ __forceinline__ float MeanOfRow(const float* row, int width, float center, bool squared,
                                           float* warp_sums) {
  constexpr int kAtOnce = 8;
  float sum = 0;
#pragma unroll 1
  for (int first = 4 * threadIdx.x; first < width; first += kAtOnce * kNormSweep) {
    float4 vectors[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) vectors[i] = VectorAt(row, width, first + i * kNormSweep);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int left = width - first - i * kNormSweep;
      if (left <= 0) break;
      const float values[] = {vectors[i].x, vectors[i].y, vectors[i].z, vectors[i].w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float x = j < left ? values[j] - center : 0;
        sum = fmaf(x, squared ? x : 1, sum);
      }
    }
  }
  sum = ReduceWarp(sum, Plus());
  if (Lane() == 0) warp_sums[Warp()] = sum;
  SyncNormThreads();
  sum = 0;
#pragma unroll
  for (int warp = 0; warp < kNormWarps; ++warp) sum += warp_sums[warp];
  return sum / width;
}

// Calls `write(column, vector)` with the result, which may replace the row. `shared` has room for
// kNormSharedFloats, and a barrier must come before it is used again.
inline constexpr int kNormSharedFloats = 2 * kNormWarps;
template <typename Write>
__device__ __forceinline__ void NormRow(const NormView& norm, const float* row, float* shared,
                                        const Write& write) {
  float mean = 0;
  float inverse = 1;
  // A layer norm takes both passes, and an RMS norm the second. One loop keeps the code short.
  const int passes = norm.kind == NormKind::kLayer ? 2 : norm.kind == NormKind::kRms ? 1 : 0;
#pragma unroll 1
  for (int pass = 2 - passes; pass < 2; ++pass) {
    const float result = MeanOfRow(row, norm.width, mean, pass == 1, shared + pass * kNormWarps);
    if (pass == 0) mean = result;
    if (pass == 1) inverse = rsqrtf(result + norm.epsilon);
  }

  constexpr int kAtOnce = 4;
  const int biases = norm.bias != nullptr ? norm.width : 0;
#pragma unroll 1
  for (int first = 4 * threadIdx.x; first < norm.width; first += kAtOnce * kNormSweep) {
    float4 x[kAtOnce], scale[kAtOnce], bias[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      x[i] = VectorAt(row, norm.width, first + i * kNormSweep);
      scale[i] = VectorAt(norm.scale, norm.width, first + i * kNormSweep);
      bias[i] = VectorAt(norm.bias, biases, first + i * kNormSweep);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int column = first + i * kNormSweep;
      if (column >= norm.width) break;
      write(column, float4{fmaf((x[i].x - mean) * inverse, scale[i].x, bias[i].x),
                           fmaf((x[i].y - mean) * inverse, scale[i].y, bias[i].y),
                           fmaf((x[i].z - mean) * inverse, scale[i].z, bias[i].z),
                           fmaf((x[i].w - mean) * inverse, scale[i].w, bias[i].w)});
    }
  }
}

template <typename Half>
__device__ __forceinline__ void StoreVector(uint16_t* to, const float4& y) {
  *reinterpret_cast<uint2*>(to) = {PackSaturated<Half>(y.x, y.y), PackSaturated<Half>(y.z, y.w)};
}

}  // namespace weft::cuda
