// Rotates the new keys, and puts them and the new values into the cache.
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/rotary.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {
namespace {

template <typename Half>
__global__ void __launch_bounds__(kThreads) AppendToCache(const Params params) {
  LetNextKernelStart();
  const uint32_t index = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t quads = params.head_size / 8;
  const int quad = index % quads;
  const int head = index / quads % params.kv_heads;
  const int token = index / quads / params.kv_heads;
  const TokenPlace place = token < params.tokens ? params.places[token] : TokenPlace{};
  RotaryQuad key;
  key.LoadAngles(params.rotary, place.position, quad);

  AwaitEarlierKernels();
  if (index < 2) params.tickets[index] = 0;
  if (place.page == kNone) return;

  const int head_size = params.head_size;
  const uint16_t* keys =
      params.qkv + token * params.qkv_stride + (params.kv_heads * params.group + head) * head_size;
  key.LoadChannels(params.rotary, keys, quad);
  const uint4 value = reinterpret_cast<const uint4*>(keys + params.kv_heads * head_size)[quad];

  const int64_t row = (int64_t{place.page} * params.kv_heads + head) * 2 * kPageTokens +
                      place.position % kPageTokens;
  uint4* to = reinterpret_cast<uint4*>(params.cache + row * head_size) + quad;
  to[0] = key.Rotated<Half>();
  to[kPageTokens * quads] = value;
}

}  // namespace

Kernel<Params> AppendKernel(DType dtype) {
  return {"AppendToCache", dtype == DType::kF16 ? AppendToCache<F16> : AppendToCache<BF16>};
}

}  // namespace weft::cuda::attention
