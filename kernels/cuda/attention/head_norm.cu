// RMS norms of the queries and keys, in place. A warp takes one span of a token: a head, or all its
// queries, or all its keys. Of each 256 channels, lane i has the eight from 8 i on. It sums their
// squares in order, and the lanes' sums meet in a fixed tree.
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/rotary.cuh"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"

namespace weft::cuda::attention {
namespace {

template <typename Half>
__device__ __forceinline__ void LoadPairs(uint4 in, float2 (&pairs)[4]) {
  pairs[0] = Unpack<Half>(in.x);
  pairs[1] = Unpack<Half>(in.y);
  pairs[2] = Unpack<Half>(in.z);
  pairs[3] = Unpack<Half>(in.w);
}

template <typename Half>
__global__ void __launch_bounds__(kThreads) NormalizeHeads(const HeadNormParams params) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int index = blockIdx.y * kWarps + threadIdx.x / kWarpSize;
  const bool of_keys = index >= params.query.spans;
  const HeadNormParams::Norm norm = of_keys ? params.key : params.query;
  const int span = of_keys ? index - params.query.spans : index;
  if (span >= norm.spans) return;

  const int first_channel = span * norm.width + (of_keys ? params.query.columns() : 0);
  auto* octets = reinterpret_cast<uint4*>(params.qkv + blockIdx.x * params.stride + first_channel);
  const int lane = threadIdx.x % kWarpSize;
  float2 pairs[4];
  float squares = 0;
  for (int octet = lane; octet < norm.width / 8; octet += kWarpSize) {
    LoadPairs<Half>(octets[octet], pairs);
#pragma unroll
    for (const float2 pair : pairs) squares = fmaf(pair.y, pair.y, fmaf(pair.x, pair.x, squares));
  }

  const float factor = InverseRms(SumOverLanes<kWarpSize>(squares), norm.width, norm.epsilon);
  for (int octet = lane; octet < norm.width / 8; octet += kWarpSize) {
    LoadPairs<Half>(octets[octet], pairs);
    const auto scaled = [&](int i) {
      const float2 scale = reinterpret_cast<const float2*>(norm.scale + 8 * octet)[i];
      return PackSaturated<Half>(pairs[i].x * factor * scale.x, pairs[i].y * factor * scale.y);
    };
    octets[octet] = {scaled(0), scaled(1), scaled(2), scaled(3)};
  }
}

}  // namespace

Kernel<HeadNormParams> HeadNormKernel(DType dtype) {
  return {"NormalizeHeads", dtype == DType::kF16 ? NormalizeHeads<F16> : NormalizeHeads<BF16>};
}

}  // namespace weft::cuda::attention
