// Multiplies each head by a matrix of its own.
//
// Layout: a block takes one head of up to 64 tokens, which it copies to shared memory. Each warp
// takes 16 outputs, whose weights go from global memory straight to its registers.
//
// Order of summation: 16 consecutive inputs at a time, from left to right.
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"
#include "kernels/cuda/latent/kernels.h"

namespace weft::cuda::latent {
namespace {

constexpr int kFragments = kExpandTokens / 16;
constexpr int kStepsAhead = 8;  // Of 16 inputs each, whose weights are in flight together.
static_assert(kExpandOutputs == 16 * kExpandThreads / kWarpSize);

// Eight threads take a token. Zeros fill up the last sixteen.
__device__ __forceinline__ void CopyTokens(const ExpandParams& params, int first, int tokens,
                                           uint32_t tile) {
  const int inputs = params.matrices.inputs;
#pragma unroll 1
  for (int row = threadIdx.x / 8; row < RoundUp(tokens, 16); row += kExpandThreads / 8) {
    const uint16_t* from = params.in.at(first + min(row, tokens - 1), blockIdx.z);
#pragma unroll 1
    for (int input = threadIdx.x % 8 * 8; input < inputs; input += 64) {
      CopyAsyncOrZero(tile + row * ExpandRowBytes(inputs) + 2 * input, from + input, row < tokens);
    }
  }
  CommitCopies();
  AwaitCopies<0>();
  __syncthreads();
}

template <typename Half>
__device__ __forceinline__ void Store(const ExpandParams& params, int first, int tokens, int output,
                                      const float (&sums)[kFragments][2][4]) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int i = 0; i < 2 * kFragments; ++i) {
    const int row = 8 * i + lane / 4;
    if (row >= tokens) break;
    const float gain =
        params.gains == nullptr ? 1 : __ldg(params.gains + params.places[first + row].position);
    auto* to = reinterpret_cast<uint32_t*>(params.out.at(first + row, blockIdx.z) + output);
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      const float* pair = &sums[i / 2][n][i % 2 * 2];
      to[4 * n + lane % 4] = PackSaturated<Half>(pair[0] * gain, pair[1] * gain);
    }
  }
}

template <typename Half>
__global__ void __launch_bounds__(kExpandThreads) ExpandHeads(const ExpandParams params) {
  extern __shared__ __align__(128) char shared[];
  LetNextKernelStart();
  const HeadMatrices matrix = params.matrices.From(blockIdx.z);
  const int lane = threadIdx.x % kWarpSize;
  const int output = blockIdx.x * kExpandOutputs + threadIdx.x / kWarpSize * 16;
  const int steps = output < matrix.outputs ? matrix.inputs / 16 : 0;
  const uint4* column =
      reinterpret_cast<const uint4*>(matrix.words) + (output / 16 * steps * kWarpSize + lane);
  const auto load = [&](int step) {
    return step < steps ? __ldg(column + step * kWarpSize) : uint4{};
  };
  uint4 weights[kStepsAhead];
#pragma unroll
  for (int i = 0; i < kStepsAhead; ++i) weights[i] = load(i);

  AwaitEarlierKernels();
  const int first = blockIdx.y * kExpandTokens;
  const int tokens = min(params.tokens - first, kExpandTokens);
  CopyTokens(params, first, tokens, SharedAddress(shared));
  if (steps == 0) return;

  const int row_bytes = ExpandRowBytes(matrix.inputs);
  const uint32_t rows = SharedAddress(shared) + lane % 16 * row_bytes + lane / 16 * 16;
  float sums[kFragments][2][4] = {};
#pragma unroll 1
  for (int done = 0; done < steps; done += kStepsAhead) {
#pragma unroll
    for (int i = 0; i < kStepsAhead; ++i) {
      if (done + i >= steps) break;
      const uint4 b = weights[i];
      weights[i] = load(done + i + kStepsAhead);
#pragma unroll
      for (int m = 0; m < kFragments; ++m) {
        if (16 * m >= tokens) break;
        uint32_t a[4];
        LoadMatrices(a, rows + 16 * m * row_bytes + 32 * (done + i));
        Half::Mma(sums[m][0], a, b.x, b.y);
        Half::Mma(sums[m][1], a, b.z, b.w);
      }
    }
  }
  Store<Half>(params, first, tokens, output, sums);
}

}  // namespace

Kernel<ExpandParams> ExpandKernel(DType dtype) {
  return {"ExpandHeads", dtype == DType::kF16 ? ExpandHeads<F16> : ExpandHeads<BF16>};
}

}  // namespace weft::cuda::latent
