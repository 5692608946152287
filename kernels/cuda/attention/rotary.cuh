// What is done to a query or a key before its dot products, eight channels at a time: the norm of
// its head, if the model has one, and the rotary embedding.
#pragma once

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"

namespace weft::cuda::attention {

// What an RMS norm multiplies by.
__device__ __forceinline__ float InverseRms(float squares, int width, float epsilon) {
  return rsqrtf(fmaf(squares, __fdividef(1, width), epsilon));
}

// Adds over each `kLanes` neighbouring lanes, in a fixed tree.
template <int kLanes>
__device__ __forceinline__ float SumOverLanes(float value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// A norm's scales for the four pairs of a quad.
struct QuadScales {
  __device__ __forceinline__ QuadScales(const RotaryView& rotary, const HeadNorm& norm, int quad) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = 4 * quad + i;
      const bool apart = rotary.halves && pair < rotary.pairs;
      const float* first = norm.scale + (apart ? pair : 2 * pair);
      pairs[i] = {__ldg(first), __ldg(first + (apart ? rotary.pairs : 1))};
    }
  }

  float2 pairs[4];
};

// Four pairs of one head and their angles. Loading is apart from rotating, so that a thread can
// have several quads in flight.
class RotaryQuad {
 public:
  __device__ __forceinline__ void LoadAngles(const RotaryView& rotary, int position, int quad) {
    angles_[0] = angles_[1] = {1, 0, 1, 0};
    if (quad >= rotary.quads()) return;
    const float4* angles = reinterpret_cast<const float4*>(rotary.table) +
                           2 * (int64_t{position} * rotary.quads() + quad);
    angles_[0] = __ldg(angles);
    angles_[1] = __ldg(angles + 1);
  }

  __device__ __forceinline__ void LoadChannels(const RotaryView& rotary, const uint16_t* head,
                                               int quad) {
    apart_ = rotary.halves && quad < rotary.quads();
    if (!apart_ || rotary.pairs % 4 == 0) {
      const uint16_t* first = head + (apart_ ? 4 : 8) * quad;
      first_ = *reinterpret_cast<const uint2*>(first);
      second_ = *reinterpret_cast<const uint2*>(first + (apart_ ? rotary.pairs : 4));
      return;
    }
    // The second half is not aligned, and the last quad holds pairs that do not turn.
    apart_ = false;
    const auto load = [&](int pair) {
      const bool turns = pair < rotary.pairs;
      return head[turns ? pair : 2 * pair] |
             uint32_t{head[turns ? pair + rotary.pairs : 2 * pair + 1]} << 16;
    };
    first_ = {load(4 * quad), load(4 * quad + 1)};
    second_ = {load(4 * quad + 2), load(4 * quad + 3)};
  }

  template <typename Half>
  __device__ __forceinline__ float Squares() const {
    const uint32_t pairs[] = {first_.x, first_.y, second_.x, second_.y};
    float squares = 0;
#pragma unroll
    for (const uint32_t packed : pairs) {
      const float2 pair = Unpack<Half>(packed);
      squares = fmaf(pair.y, pair.y, fmaf(pair.x, pair.x, squares));
    }
    return squares;
  }

  template <typename Half>
  __device__ __forceinline__ void Scale(float factor, const QuadScales& scales) {
    const auto scaled = [&](uint32_t packed, float2 scale) {
      const float2 pair = Unpack<Half>(packed);
      return PackSaturated<Half>(pair.x * factor * scale.x, pair.y * factor * scale.y);
    };
    const uint4 pairs = Pairs();
    first_ = {scaled(pairs.x, scales.pairs[0]), scaled(pairs.y, scales.pairs[1])};
    second_ = {scaled(pairs.z, scales.pairs[2]), scaled(pairs.w, scales.pairs[3])};
    apart_ = false;
  }

  // Rotated() will also multiply by `gain`, with no rounding to 16 bits of its own.
  __device__ __forceinline__ void Amplify(float gain) {
#pragma unroll
    for (float4& angle : angles_) {
      angle = {angle.x * gain, angle.y * gain, angle.z * gain, angle.w * gain};
    }
  }

  __device__ __forceinline__ uint4 Pairs() const {
    constexpr uint32_t kLowHalves = 0x5410;
    constexpr uint32_t kHighHalves = 0x7632;
    return apart_ ? uint4{__byte_perm(first_.x, second_.x, kLowHalves),
                          __byte_perm(first_.x, second_.x, kHighHalves),
                          __byte_perm(first_.y, second_.y, kLowHalves),
                          __byte_perm(first_.y, second_.y, kHighHalves)}
                  : uint4{first_.x, first_.y, second_.x, second_.y};
  }

  template <typename Half>
  __device__ __forceinline__ uint4 Rotated() const {
    const uint4 pairs = Pairs();
    return {Turn<Half>(pairs.x, angles_[0].x, angles_[0].y),
            Turn<Half>(pairs.y, angles_[0].z, angles_[0].w),
            Turn<Half>(pairs.z, angles_[1].x, angles_[1].y),
            Turn<Half>(pairs.w, angles_[1].z, angles_[1].w)};
  }

 private:
  template <typename Half>
  static __device__ __forceinline__ uint32_t Turn(uint32_t packed, float cos, float sin) {
    const float2 pair = Unpack<Half>(packed);
    return PackSaturated<Half>(fmaf(pair.x, cos, -(pair.y * sin)), fmaf(pair.y, cos, pair.x * sin));
  }

  // No initializers: nvcc 13.0 loses them in all but the first of LoadQueries' quads.
  float4 angles_[2];
  uint2 first_;
  uint2 second_;
  bool apart_;  // first_ holds the first channel of each pair, and second_ the other.
};

}  // namespace weft::cuda::attention
