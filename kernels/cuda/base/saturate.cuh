// How serving stores an activation in 16 bits.
//
// Models trained in bf16 can pass the range of f16, and an infinity would turn every later sum of
// its row into NaN. So f16 stops at its largest value. What is already not finite in f32 means that
// the model has failed, and must stay so until the sampler reports it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda {

// Clamps a finite value to +-limit, and gives NaN for any other: fminf and fmaxf drop a NaN, and
// the product with 0 brings it back.
__device__ __forceinline__ float Saturate(float value, float limit) {
  return fmaf(value, 0, fminf(fmaxf(value, -limit), limit));
}

// bf16 has the range of f32, and needs no clamp.
template <typename Half>
__device__ __forceinline__ float WithinRangeOf(float value) {
  constexpr float kLargestF16 = 65504;
  return std::is_same_v<Half, F16> ? Saturate(value, kLargestF16) : value;
}

template <typename Half>
__device__ __forceinline__ uint32_t PackSaturated(float first, float second) {
  return Half::Pack(WithinRangeOf<Half>(first), WithinRangeOf<Half>(second));
}

template <typename Half>
__device__ __forceinline__ uint16_t ToSaturatedHalf(float value) {
  return ToHalf<Half>(WithinRangeOf<Half>(value));
}

}  // namespace weft::cuda
