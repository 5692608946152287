// The kernel that appends a whole step's tokens to the cache, ahead of attention.
#include "kernels/cuda/attention/append.cuh"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {
namespace {

template <typename Half>
__global__ void __launch_bounds__(kThreads) AppendToCache(const Params params) {
  LetNextKernelStart();
  const uint32_t index = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  const int token = index / params.kv_heads;
  const TokenPlace place = token < params.tokens ? params.places[token] : TokenPlace{};
  AwaitEarlierKernels();
  if (place.page != kNone) AppendToken<Half>(params, token, index % params.kv_heads, place);
}

}  // namespace

Kernel<Params> AppendKernel(DType dtype) {
  return {"AppendToCache", dtype == DType::kF16 ? AppendToCache<F16> : AppendToCache<BF16>};
}

}  // namespace weft::cuda::attention
