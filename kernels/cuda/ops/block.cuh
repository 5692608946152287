// Reductions whose order is fixed by the block's size. Every thread calls them and gets the result.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda {

struct Plus {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

__device__ __forceinline__ int Lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int Warp() { return threadIdx.x / kWarpSize; }

template <typename T, typename Combine>
__device__ __forceinline__ T ReduceWarp(T value, Combine combine) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The sum over this lane and those before it.
template <typename T>
__device__ __forceinline__ T ScanWarp(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T before = __shfl_up_sync(kAllLanes, value, distance);
    if (Lane() >= distance) value += before;
  }
  return value;
}

// Lane w of every warp receives the value of warp w's last lane, or zero if there is no such warp.
template <typename T>
__device__ __forceinline__ T ShareAmongWarps(T value) {
  __shared__ T values[kWarpSize];
  __syncthreads();
  if (Lane() == kWarpSize - 1) values[Warp()] = value;
  __syncthreads();
  return Lane() < blockDim.x / kWarpSize ? values[Lane()] : T{0};
}

// Zero must be neutral for `combine`.
template <typename T, typename Combine>
__device__ __forceinline__ T ReduceBlock(T value, Combine combine) {
  return ReduceWarp(ShareAmongWarps(ReduceWarp(value, combine)), combine);
}

}  // namespace weft::cuda
