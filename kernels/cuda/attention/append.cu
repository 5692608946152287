// The kernel that appends a whole step's tokens to the cache, ahead of attention.
#include "kernels/cuda/attention/append.cuh"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {
namespace {

template <typename Half, int kSlabs>
__global__ void __launch_bounds__(kThreads) AppendToCache(const Params params) {
  LetNextKernelStart();
  const uint32_t index = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  const int token = index / params.kv_heads;
  const TokenPlace place = token < params.tokens ? params.places[token] : TokenPlace{};
  const int32_t page = place.entry == kNone ? kNone : params.pages[place.entry];
  AwaitEarlierKernels();
  if (page == kNone) return;
  AppendToken<Half, kSlabs>(params, token, index % params.kv_heads, place.position, page);
}

template <int kSlabs>
auto FindAppend(DType dtype) {
  return dtype == DType::kF16 ? AppendToCache<F16, kSlabs> : AppendToCache<BF16, kSlabs>;
}

}  // namespace

Kernel<Params> AppendKernel(DType dtype, int head_size) {
  return {"AppendToCache", Slabs(head_size) == 1 ? FindAppend<1>(dtype) : FindAppend<2>(dtype)};
}

}  // namespace weft::cuda::attention
