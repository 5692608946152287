// Between a step's rows and those of the experts' matmuls (Grouping, in kernels.h).
//
// Order of summation: a row's weighted results are added from zero by rising expert, and their sum
// is then added to the output.
#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/matmul/gather.cuh"

namespace weft::cuda {
namespace {

__global__ void __launch_bounds__(kRowThreads) SpreadRows(const SpreadParams params) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const Pick pick = params.grouping.picks[blockIdx.x];
  if (pick.expert == Pick::kNoExpert) return;
  const int64_t place = params.grouping.PlaceOf(pick);
  const int64_t row = params.is_grouped ? place : blockIdx.x / params.grouping.chosen;
  const auto* in = static_cast<const uint16_t*>(params.in.data) + row * params.in.stride;
  auto* out = static_cast<uint16_t*>(params.out.data) + place * params.out.stride;
  const int columns = params.out.columns;
  if (params.order == nullptr) {
    for (int i = threadIdx.x; i < columns / kVectorInputs; i += kRowThreads) {
      reinterpret_cast<uint4*>(out)[i] = reinterpret_cast<const uint4*>(in)[i];
    }
    return;
  }
  const auto* order = reinterpret_cast<const int2*>(params.order + pick.expert * columns);
  for (int i = threadIdx.x; i < columns / 2; i += kRowThreads) {
    reinterpret_cast<uint32_t*>(out)[i] = GatherPair(in, order[i]);
  }
}

__global__ void __launch_bounds__(kRowThreads) CollectRows(const CollectParams params) {
  __shared__ int64_t offsets[Routing::kMostChosen];
  __shared__ float weights[Routing::kMostChosen];
  LetNextKernelStart();
  AwaitEarlierKernels();
  const Grouping& grouping = params.grouping;
  const Pick pick = threadIdx.x < grouping.chosen
                        ? grouping.picks[blockIdx.x * grouping.chosen + threadIdx.x]
                        : Pick{};
  const bool picks = pick.expert != Pick::kNoExpert;
  if (picks) {
    offsets[threadIdx.x] = grouping.PlaceOf(pick) * params.results.stride;
    weights[threadIdx.x] = pick.weight;
  }
  // A row has all its picks or none.
  const int count = __syncthreads_or(picks) ? grouping.chosen : 0;
  const int column = blockIdx.y * kRowThreads + threadIdx.x;
  if (column >= params.out.columns) return;

  const float* results = static_cast<const float*>(params.results.data) + column;
  float& out = static_cast<float*>(params.out.data)[blockIdx.x * params.out.stride + column];
  const float old = params.adds ? out : 0;
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < count; ++i) sum = fmaf(weights[i], results[offsets[i]], sum);
  out = old + sum;
}

}  // namespace

Kernel<SpreadParams> SpreadKernel() { return {"spreading rows over experts", SpreadRows}; }
Kernel<CollectParams> CollectKernel() { return {"adding experts' results", CollectRows}; }

}  // namespace weft::cuda
