// What comes before attention: the norms of query and key heads, if the model has them, and the
// append of rotated keys and of values to the cache.
//
// The cache's values are always finite, since the rows before a token weigh its value by 0. A token
// whose key or value is not finite gets a NaN in its key instead. That spoils exactly the rows that
// see the token, because the mask replaces the other rows' scores.
#include <cmath>
#include <type_traits>

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/rotary.cuh"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"

namespace weft::cuda::attention {
namespace {

// Times 0, a finite value adds nothing to the sum, and any other makes it NaN.
template <typename Half>
__device__ __forceinline__ bool AreFinite(uint4 channels) {
  const uint32_t sum = Half::FmaPairs(channels.x, 0, Half::FmaPairs(channels.y, 0, 0));
  return Half::FmaPairs(channels.z, 0, Half::FmaPairs(channels.w, 0, sum)) == 0;
}

// Stores eight channels as codes. The four lanes of a block of channels agree on its scale, and the
// whole warp must come here.
template <typename Half>
__device__ __forceinline__ void Quantize(uint4 channels, int token, int quad, int head_size,
                                         char* sheet, bool stores) {
  const float2 pairs[] = {Unpack<Half>(channels.x), Unpack<Half>(channels.y),
                          Unpack<Half>(channels.z), Unpack<Half>(channels.w)};
  // As integers, magnitudes keep their order and NaN is the largest, so it reaches the scale.
  const auto magnitude = [](float value) { return __float_as_uint(value) & 0x7FFFFFFF; };
  uint32_t largest = 0;
#pragma unroll
  for (const float2 pair : pairs) largest = max(largest, max(magnitude(pair.x), magnitude(pair.y)));
  largest = max(largest, __shfl_xor_sync(kAllLanes, largest, 1));
  largest = max(largest, __shfl_xor_sync(kAllLanes, largest, 2));
  if (!stores) return;

  // The largest f16 whose product with 127 is finite in the activations' type.
  constexpr float kLargestScale = std::is_same_v<Half, F16> ? 515.5f : 65504;
  const uint16_t scale = ToHalf<F16>(Saturate(__uint_as_float(largest) / 127, kLargestScale));
  const float step = scale == 0 ? 1 : F16::ToFloat(scale);
  const auto code = [&](float value) {
    return static_cast<uint32_t>(128 + __float2int_rn(fminf(fmaxf(value / step, -127), 127)));
  };
  const auto codes = [&](float2 low, float2 high) {
    return code(low.x) | code(low.y) << 8 | code(high.x) << 16 | code(high.y) << 24;
  };
  const int row = token / 8 * 4 + token % 4;
  reinterpret_cast<uint2*>(sheet + row * 2 * head_size)[2 * quad + token / 4 % 2] = {
      codes(pairs[0], pairs[1]), codes(pairs[2], pairs[3])};
  if (quad % 4 == 0) {
    auto* scales = reinterpret_cast<uint16_t*>(sheet + kPageTokens * head_size);
    scales[(token % 4 * ScaleBlocks(head_size) + quad / 4) * 4 + token / 4] = scale;
  }
}

template <typename Half>
__global__ void __launch_bounds__(kThreads) AppendToCache(const Params params) {
  LetNextKernelStart();
  const int head_size = params.head_size;
  const uint32_t index = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t threads = AppendThreadsPerHead(head_size);
  const int quad = index % threads;
  const int head = index / threads % params.kv_heads;
  const int token = index / threads / params.kv_heads;
  const TokenPlace place = token < params.tokens ? params.places[token] : TokenPlace{};
  const bool stores = place.page != kNone && 8 * quad < head_size;
  RotaryQuad unrotated;
  unrotated.LoadAngles(params.rotary, place.position, quad);

  AwaitEarlierKernels();
  if (index < 2) params.tickets[index] = 0;
  uint4 key = {0, 0, 0, 0};
  uint4 value = {0, 0, 0, 0};
  if (stores) {
    const uint16_t* from = params.qkv + token * params.qkv_stride +
                           (params.kv_heads * params.group + head) * head_size;
    unrotated.LoadChannels(params.rotary, from, quad);
    value = reinterpret_cast<const uint4*>(from + params.kv_heads * head_size)[quad];
    key = unrotated.Rotated<Half>();
    if (!AreFinite<Half>(key) || !AreFinite<Half>(value)) {
      key.x = Half::Pack(NAN, NAN);
      value = {0, 0, 0, 0};
    }
  }

  char* keys =
      params.cache + (int64_t{place.page} * params.kv_heads + head) * 2 * params.sheet_bytes;
  char* values = keys + params.sheet_bytes;
  const int slot = place.position % kPageTokens;
  if (params.int8) {
    Quantize<Half>(key, slot, quad, head_size, keys, stores);
    Quantize<Half>(value, slot, quad, head_size, values, stores);
  } else if (stores) {
    reinterpret_cast<uint4*>(keys + slot * 2 * head_size)[quad] = key;
    reinterpret_cast<uint4*>(values + slot * 2 * head_size)[quad] = value;
  }
}

}  // namespace

Kernel<Params> AppendKernel(DType dtype) {
  return {"AppendToCache", dtype == DType::kF16 ? AppendToCache<F16> : AppendToCache<BF16>};
}

}  // namespace weft::cuda::attention
