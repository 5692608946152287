#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/ops/block.cuh"
#include "kernels/cuda/tuning/probes.h"

namespace weft::cuda {
namespace {

// One to one, and each bit of the word reaches every bit of the result.
__device__ __forceinline__ uint64_t Mix(uint64_t word) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
#pragma unroll
  for (int round = 0; round < 2; ++round) word = (word ^ word >> 32) * kGoldenRatio;
  return word ^ word >> 32;
}

__device__ __forceinline__ uint64_t PlaceOf(const Tensor& tensor, int column) {
  return uint64_t{blockIdx.x * tensor.columns + column} << 32;
}

template <typename Element>
__device__ __forceinline__ Element& At(const Tensor& tensor, int column) {
  return static_cast<Element*>(tensor.data)[blockIdx.x * tensor.stride + column];
}

__global__ void __launch_bounds__(kProbeThreads) Scramble(const Tensor tensor) {
  AwaitEarlierKernels();
  for (int column = threadIdx.x; column < tensor.columns; column += kProbeThreads) {
    const float value = static_cast<int32_t>(Mix(PlaceOf(tensor, column) + 1)) * 0x1p-31f;
    if (tensor.dtype == DType::kF32) {
      At<float>(tensor, column) = value;
    } else {
      At<uint16_t>(tensor, column) =
          tensor.dtype == DType::kF16 ? ToHalf<F16>(value) : ToHalf<BF16>(value);
    }
  }
}

__global__ void __launch_bounds__(kProbeThreads) Digest(const DigestParams params) {
  AwaitEarlierKernels();
  const Tensor& tensor = params.tensor;
  unsigned long long sum = 0;
  for (int column = threadIdx.x; column < tensor.columns; column += kProbeThreads) {
    const uint32_t bits =
        tensor.dtype == DType::kF32 ? At<uint32_t>(tensor, column) : At<uint16_t>(tensor, column);
    sum += Mix(PlaceOf(tensor, column) | bits);
  }
  sum = ReduceWarp(sum, Plus());
  if (Lane() == 0) atomicAdd(reinterpret_cast<unsigned long long*>(params.sum), sum);
}

__global__ void __launch_bounds__(kProbeThreads) Sweep(const SweepParams params) {
  AwaitEarlierKernels();
  // The store never happens, but keeps the load.
  uint32_t& word = params.zeros[blockIdx.x * kProbeThreads + threadIdx.x].first_word;
  if (word == 1) word = 0;
}

}  // namespace

Kernel<Tensor> ScrambleKernel() { return {"scramble", Scramble}; }
Kernel<DigestParams> DigestKernel() { return {"digest", Digest}; }
Kernel<SweepParams> SweepKernel() { return {"sweep", Sweep}; }

}  // namespace weft::cuda
