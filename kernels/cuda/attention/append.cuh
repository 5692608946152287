// The append of rotated keys and of values to the cache. A step with prompts does it in a kernel of
// its own (append.cu), and a decoding step inside the attention kernel.
//
// The cache's values are always finite, since the rows before a token weigh its value by 0. A token
// whose key or value is not finite gets a NaN in its key instead. That spoils exactly the rows that
// see the token, because the mask replaces the other rows' scores.
#pragma once

#include <cmath>
#include <type_traits>

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/rotary.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"

namespace weft::cuda::attention {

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

// A lane takes eight channels of each slab. Lanes past the head's end repeat its last eight.
struct LaneQuads {
  __device__ __forceinline__ explicit LaneQuads(int head_size) {
    const int lane = Thread() % kWarpSize;
    first = min(lane, head_size / 8 - 1);
    exist = first == lane;
  }

  __device__ __forceinline__ int operator[](int slab) const { return first + slab * kWarpSize; }

  int first;
  bool exist;
};
static_assert(kMostSlabChannels == 8 * kWarpSize);

// The whole warp calls this, with a head that it has loaded in the order that `rotary` asks for.
template <typename Half, int kSlabs>
__device__ __forceinline__ void NormalizeHead(const HeadNorm& norm, const RotaryView& rotary,
                                              int head_size, RotaryQuad (&head)[kSlabs]) {
  if (norm.scale == nullptr) return;
  const LaneQuads quads(head_size);
  float squares = 0;
#pragma unroll
  for (const RotaryQuad& quad : head) squares += quad.Squares<Half>();
  const float factor =
      InverseRms(SumOverLanes<kWarpSize>(quads.exist ? squares : 0), head_size, norm.epsilon);
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    head[slab].template Scale<Half>(factor, QuadScales(rotary, norm, quads[slab]));
  }
}

// A whole warp appends one key/value head of a token.
template <typename Half, int kSlabs>
__device__ __forceinline__ void AppendToken(const Params& params, int token, int head, int position,
                                            uint32_t page) {
  const int head_size = params.head_size;
  const LaneQuads quads(head_size);
  const uint16_t* from =
      params.qkv + token * params.qkv_stride + (params.kv_heads * params.group + head) * head_size;
  const RotaryView in_order;
  RotaryQuad new_key[kSlabs];
  RotaryQuad new_value[kSlabs];
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    new_key[slab].LoadAngles(params.rotary, position, quads[slab]);
    new_key[slab].LoadChannels(params.rotary, from, quads[slab]);
    new_value[slab].LoadChannels(in_order, from + params.kv_heads * head_size, quads[slab]);
  }
  NormalizeHead<Half>(params.key_norm, params.rotary, head_size, new_key);
  NormalizeHead<Half>(params.value_norm, in_order, head_size, new_value);

  char* keys = params.cache + uint64_t{page} * params.page_bytes + 2 * head * params.sheet_bytes;
  char* values = keys + params.sheet_bytes;
  const int slot = position % kPageTokens;
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    uint4 key = new_key[slab].template Rotated<Half>();
    uint4 value = new_value[slab].Pairs();
    if (!AreFinite<Half>(key) || !AreFinite<Half>(value)) {
      key.x = Half::Pack(NAN, NAN);
      value = {0, 0, 0, 0};
    }
    if (params.int8) {
#pragma unroll 1
      for (int i = 0; i < 2; ++i) {
        Quantize<Half>(i == 0 ? key : value, slot, quads[slab], head_size, i == 0 ? keys : values,
                       quads.exist);
      }
    } else if (quads.exist) {
      reinterpret_cast<uint4*>(keys + slot * 2 * head_size)[quads[slab]] = key;
      reinterpret_cast<uint4*>(values + slot * 2 * head_size)[quads[slab]] = value;
    }
  }
}

// The whole block calls this, and may then read the new tokens of the task's sequence and head.
//
// One item needs a single new token, but several may need those of a draft. The first of them to
// come appends, and the others wait until it has left. It is running, and itself waits for nothing,
// so their wait ends however few blocks the chip holds.
template <typename Half, int kSlabs>
__device__ __forceinline__ void AppendOnce(const Params& params, const Task& task) {
  uint32_t* came = params.appenders + 2 * (task.first_token * params.kv_heads + task.head);
  uint32_t* left = came + 1;
  const bool counts = task.appenders > 1 && Thread() == 0;
  const bool waits = __syncthreads_or(counts && atomicInc(came, task.appenders - 1) > 0);
  if (!waits) {
#pragma unroll 1
    for (int i = Thread() / kWarpSize; i < task.new_tokens; i += kWarps) {
      const int position = task.first_position + i;
      AppendToken<Half, kSlabs>(params, task.first_token + i, task.head, position,
                                PageAt(params, task, position));
    }
    __syncthreads();
  }
  if (counts) {
    while (waits && atomicOr(left, 0) == 0) continue;
    ArriveAndWrap(left, task.appenders);
  }
  if (waits) __syncthreads();
}

}  // namespace weft::cuda::attention
