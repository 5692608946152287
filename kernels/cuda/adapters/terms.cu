// What adapters add to a linear layer. The matmul has stored its activation's arguments in f32.
// AdapterDown multiplies each tile of rows by its adapter's down matrix. AdapterUp multiplies those
// products by the up matrices, adds them to the arguments, and ends as the matmul's epilogue would.
// So a row with no adapter gets the bits that it gets from the matmul alone.
//
// Order of summation: going down, a thread adds every kAdapterThreads-th vector of inputs in order,
// a warp adds its lanes in a tree, and the warps are added from left to right. Going up, a sum is
// one chain over the term's rank.
#include <cstdint>

#include "kernels/cuda/adapters/kernels.h"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/ops/block.cuh"

namespace weft::cuda {
namespace {

constexpr int kAdapterWarps = kAdapterThreads / kWarpSize;
constexpr int64_t kReducedStride = AdapterWeights::kMostSiteRank;
static_assert(kAdapterTileRows * kRankMultiple == kWarpSize, "A lane stores each product");

// The first `count` of the vector's values, and then zeros: a row's padding may hold anything.
template <typename Half>
__device__ __forceinline__ void LoadInputs(const uint16_t* from, int count,
                                           float (&values)[kVectorInputs]) {
  const uint4 vector = *reinterpret_cast<const uint4*>(from);
  const uint32_t pairs[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < kVectorInputs; ++i) {
    values[i] = i < count ? Half::ToFloat(static_cast<uint16_t>(pairs[i / 2] >> i % 2 * 16)) : 0;
  }
}

template <typename Half>
__global__ void __launch_bounds__(kAdapterThreads) AdapterDown(const AdapterParams params) {
  __shared__ float warp_sums[kAdapterWarps][kWarpSize];
  LetNextKernelStart();
  AwaitEarlierKernels();
  const AdapterTile& tile = params.tiles[blockIdx.x];
  if (tile.sites == nullptr) return;
  const DeviceSite& site = tile.sites[params.site];
  const auto* in = static_cast<const uint16_t*>(params.in.data);
  const int inputs = params.in.columns;
  const int64_t down_stride = RoundUp(inputs, kVectorInputs);

#pragma unroll 1
  for (int rank = blockIdx.y * kRankMultiple; rank < site.rank; rank += gridDim.y * kRankMultiple) {
    float sums[kAdapterTileRows][kRankMultiple] = {};
#pragma unroll 1
    for (int k = threadIdx.x * kVectorInputs; k < inputs; k += kAdapterThreads * kVectorInputs) {
      float weights[kRankMultiple][kVectorInputs];
#pragma unroll
      for (int j = 0; j < kRankMultiple; ++j) {
        LoadInputs<Half>(site.down + (rank + j) * down_stride + k, kVectorInputs, weights[j]);
      }
#pragma unroll
      for (int r = 0; r < kAdapterTileRows; ++r) {
        if (r >= tile.count) break;
        float x[kVectorInputs];
        LoadInputs<Half>(in + tile.rows[r] * params.in.stride + k, inputs - k, x);
#pragma unroll
        for (int i = 0; i < kRankMultiple * kVectorInputs; ++i) {
          float& sum = sums[r][i % kRankMultiple];
          sum = fmaf(x[i / kRankMultiple], weights[i % kRankMultiple][i / kRankMultiple], sum);
        }
      }
    }

    float mine = 0;
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      if (i / kRankMultiple >= tile.count) break;
      const float sum = ReduceWarp(sums[i / kRankMultiple][i % kRankMultiple], Plus());
      if (Lane() == i) mine = sum;
    }
    __syncthreads();
    warp_sums[Warp()][Lane()] = mine;
    __syncthreads();
    if (threadIdx.x >= tile.count * kRankMultiple) continue;
#pragma unroll
    for (int warp = 1; warp < kAdapterWarps; ++warp) mine += warp_sums[warp][Lane()];
    const int32_t row = tile.rows[Lane() / kRankMultiple];
    params.reduced[row * kReducedStride + rank + Lane() % kRankMultiple] = mine;
  }
}

// The activation's argument in each row of the tile, for one of the matrix's outputs, which the
// matmul stored in `column`.
template <typename Half>
__device__ __forceinline__ void AdaptedArguments(const AdapterParams& params,
                                                 const AdapterTile& tile, int output, int column,
                                                 float (&values)[kAdapterTileRows]) {
  const float* arguments = static_cast<const float*>(params.arguments.data) + column;
#pragma unroll
  for (int r = 0; r < kAdapterTileRows; ++r) {
    values[r] = r < tile.count ? arguments[tile.rows[r] * params.arguments.stride] : 0;
  }
  if (tile.sites == nullptr || tile.sites[params.site].rank == 0) return;
  const DeviceTerm* term = tile.sites[params.site].terms;
  while (output >= term->end_output) ++term;
  const int64_t stride = term->end_output - term->first_output;
  const uint16_t* up = term->up + (output - term->first_output);

  float sums[kAdapterTileRows] = {};
#pragma unroll 1
  for (int rank = 0; rank < term->rank; rank += kRankMultiple) {
    float weights[kRankMultiple];
#pragma unroll
    for (int j = 0; j < kRankMultiple; ++j) weights[j] = Half::ToFloat(up[(rank + j) * stride]);
#pragma unroll
    for (int r = 0; r < kAdapterTileRows; ++r) {
      if (r >= tile.count) break;
      const float4 x = *reinterpret_cast<const float4*>(
          params.reduced + tile.rows[r] * kReducedStride + term->first_rank + rank);
      sums[r] = fmaf(x.y, weights[1], fmaf(x.x, weights[0], sums[r]));
      sums[r] = fmaf(x.w, weights[3], fmaf(x.z, weights[2], sums[r]));
    }
  }
  const float factor = term->scale * params.epilogue.gain;
#pragma unroll
  for (int r = 0; r < kAdapterTileRows; ++r) values[r] = fmaf(sums[r], factor, values[r]);
}

template <typename Half>
__global__ void __launch_bounds__(kAdapterThreads) AdapterUp(const AdapterParams params) {
  constexpr int kGateColumns = kStripColumns / 2;
  LetNextKernelStart();
  AwaitEarlierKernels();
  const AdapterTile& tile = params.tiles[blockIdx.x];
  const Epilogue& epilogue = params.epilogue;
  const Tensor& out = epilogue.out;
  const int output = blockIdx.y * kAdapterThreads + threadIdx.x;
  if (tile.count == 0 || output >= out.columns) return;

  const bool gated = IsGated(epilogue.activation);
  const int column = gated ? output / kGateColumns * kStripColumns + output % kGateColumns : output;
  float values[kAdapterTileRows];
  float ups[kAdapterTileRows] = {};
  AdaptedArguments<Half>(params, tile, output, column, values);
  if (gated) AdaptedArguments<Half>(params, tile, out.columns + output, column + kGateColumns, ups);
#pragma unroll
  for (int r = 0; r < kAdapterTileRows; ++r) {
    if (r >= tile.count) break;
    float value[] = {values[r]};
    if (epilogue.activation != Activation::kNone) {
      value[0] = Activate(values[r], epilogue.activation) * (gated ? ups[r] : 1);
    }
    const int64_t offset = tile.rows[r] * out.stride + output;
    if (out.dtype == DType::kF32) {
      CombineInto<Half>(static_cast<float*>(out.data) + offset, 0, 1, epilogue.combine, value);
    } else {
      CombineInto<Half>(static_cast<uint16_t*>(out.data) + offset, 0, 1, epilogue.combine, value);
    }
  }
}

}  // namespace

Kernel<AdapterParams> AdapterDownKernel(DType dtype) {
  return {"adapters' down products", dtype == DType::kF16 ? AdapterDown<F16> : AdapterDown<BF16>};
}

Kernel<AdapterParams> AdapterUpKernel(DType dtype) {
  return {"adapters' up products", dtype == DType::kF16 ? AdapterUp<F16> : AdapterUp<BF16>};
}

}  // namespace weft::cuda
