// A norm in a launch of its own, with a block for each row. See norm.cuh.
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/ops/kernels.h"
#include "kernels/cuda/ops/norm.cuh"

namespace weft::cuda {
namespace {

// The end of a row, past which there may be other columns of the buffer.
__device__ __forceinline__ void WriteOneByOne(const NormParams& params, int64_t at, int count,
                                              float4 y) {
  const Tensor& out = params.out;
#pragma unroll 1
  for (; count > 0; --count, ++at, y = {y.y, y.z, y.w}) {
    if (out.dtype == DType::kF32) {
      float& value = static_cast<float*>(out.data)[at];
      value = params.adds ? value + y.x : y.x;
    } else {
      static_cast<uint16_t*>(out.data)[at] =
          out.dtype == DType::kF16 ? ToSaturatedHalf<F16>(y.x) : ToSaturatedHalf<BF16>(y.x);
    }
  }
}

__global__ void __launch_bounds__(kNormThreads) NormRows(const NormParams params) {
  __shared__ float shared[kNormSharedFloats];
  LetNextKernelStart();
  const int row = params.samples != nullptr ? params.samples[blockIdx.x].row : blockIdx.x;
  if (blockIdx.x == 0) PrefetchScale(params.norm);
  AwaitEarlierKernels();

  const Tensor& out = params.out;
  const float* in = static_cast<const float*>(params.in.data) + row * params.in.stride;
  NormRow(params.norm, in, shared, [&](int column, const float4& y) {
    const int64_t at = blockIdx.x * out.stride + column;
    if (column + 4 > out.columns) {
      WriteOneByOne(params, at, out.columns - column, y);
    } else if (out.dtype == DType::kF32) {
      float4& vector = *reinterpret_cast<float4*>(static_cast<float*>(out.data) + at);
      float4 sum = y;
      if (params.adds) {
        const float4 old = vector;
        sum = {old.x + y.x, old.y + y.y, old.z + y.z, old.w + y.w};
      }
      vector = sum;
    } else if (out.dtype == DType::kF16) {
      StoreVector<F16>(static_cast<uint16_t*>(out.data) + at, y);
    } else {
      StoreVector<BF16>(static_cast<uint16_t*>(out.data) + at, y);
    }
  });
}

}  // namespace

Kernel<NormParams> NormKernel() { return {"norm", NormRows}; }

}  // namespace weft::cuda
