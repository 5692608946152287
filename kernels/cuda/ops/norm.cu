// RMS and layer norm. A block holds its row in registers, as vectors of four dealt round the
// threads. A thread sums its values in order and ReduceBlock sums the threads, whose number
// depends on the width alone.
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"
#include "kernels/cuda/ops/block.cuh"
#include "kernels/cuda/ops/kernels.h"

namespace weft::cuda {
namespace {

using Values = float[kNormThreadValues];

__device__ __forceinline__ int ColumnOf(int value) {
  return (value / 4 * blockDim.x + threadIdx.x) * 4 + value % 4;
}

// Rows are padded to whole vectors; what lies in the padding becomes zero.
__device__ __forceinline__ void LoadVector(const float* row, int width, int column, float* values) {
  const int left = width - column;
  const float4 vector = left > 0 ? *reinterpret_cast<const float4*>(row + column) : float4{};
  values[0] = vector.x;
  values[1] = left > 1 ? vector.y : 0;
  values[2] = left > 2 ? vector.z : 0;
  values[3] = left > 3 ? vector.w : 0;
}

__device__ __forceinline__ void LoadRow(const float* row, int width, Values& values) {
#pragma unroll
  for (int i = 0; i < kNormThreadValues; i += 4) LoadVector(row, width, ColumnOf(i), values + i);
}

template <typename Half>
__device__ __forceinline__ void StoreVector(uint16_t* row, int width, int column, const float* v) {
  if (column + 4 <= width) {
    *reinterpret_cast<uint2*>(row + column) = {PackSaturated<Half>(v[0], v[1]),
                                               PackSaturated<Half>(v[2], v[3])};
    return;
  }
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (column + i < width) row[column + i] = ToSaturatedHalf<Half>(v[i]);
  }
}

__device__ __forceinline__ void AddVector(float* row, int width, int column, const float* v) {
  if (column + 4 <= width) {
    float4& sum = *reinterpret_cast<float4*>(row + column);
    const float4 old = sum;
    sum = {old.x + v[0], old.y + v[1], old.z + v[2], old.w + v[3]};
    return;
  }
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (column + i < width) row[column + i] += v[i];
  }
}

__global__ void __launch_bounds__(kMostBlockThreads) NormRows(const NormParams params) {
  LetNextKernelStart();
  const int width = params.in.columns;
  const int row = params.samples != nullptr ? params.samples[blockIdx.x].row : blockIdx.x;
  Values scale;
  LoadRow(params.scale, width, scale);
  AwaitEarlierKernels();
  Values x;
  LoadRow(static_cast<const float*>(params.in.data) + row * params.in.stride, width, x);

  if (params.kind == NormKind::kLayer) {
    float sum = 0;
#pragma unroll
    for (const float value : x) sum += value;
    const float mean = ReduceBlock(sum, Plus()) / width;
#pragma unroll
    for (int i = 0; i < kNormThreadValues; ++i) x[i] = ColumnOf(i) < width ? x[i] - mean : 0;
  }
  float inverse = 1;
  if (params.kind != NormKind::kNone) {
    float squares = 0;
#pragma unroll
    for (const float value : x) squares = fmaf(value, value, squares);
    inverse = rsqrtf(ReduceBlock(squares, Plus()) / width + params.epsilon);
  }

  const int64_t start = blockIdx.x * params.out.stride;
#pragma unroll
  for (int first = 0; first < kNormThreadValues; first += 4) {
    const int column = ColumnOf(first);
    float y[4];
    LoadVector(params.bias, params.bias != nullptr ? width : 0, column, y);
#pragma unroll
    for (int i = 0; i < 4; ++i) y[i] = fmaf(x[first + i] * inverse, scale[first + i], y[i]);
    if (params.out.dtype == DType::kF32) {
      AddVector(static_cast<float*>(params.out.data) + start, width, column, y);
    } else if (params.out.dtype == DType::kF16) {
      StoreVector<F16>(static_cast<uint16_t*>(params.out.data) + start, width, column, y);
    } else {
      StoreVector<BF16>(static_cast<uint16_t*>(params.out.data) + start, width, column, y);
    }
  }
}

}  // namespace

Kernel<NormParams> NormKernel() { return {"norm", NormRows}; }

}  // namespace weft::cuda
