// From a warp's finished sums to the output. They pass through shared memory so that lanes run
// along a row, which serves any width and alignment with whole sectors.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"
#include "kernels/cuda/matmul/kernels.h"

namespace weft::cuda {

// Floats from one token to the next, padded against bank conflicts.
inline constexpr int kSumsStride = kStripColumns + 4;

// SiLU and the tanh GELU are both x * sigmoid(x * (a + b * x^2)).
__device__ __forceinline__ float Activate(float x, Activation activation) {
  constexpr float kLog2E = 1.4426950409f;
  constexpr float kGelu = 1.5957691216f;  // 2 * sqrt(2 / pi)
  const bool gelu = activation == Activation::kGeluTanh;
  const float a = gelu ? -kLog2E * kGelu : -kLog2E;
  const float b = gelu ? -kLog2E * kGelu * 0.044715f : 0;
  return __fdividef(x, 1 + Exp2(x * fmaf(b * x, x, a)));
}

// Combines the first `count` values with the elements at `out`, `stride` apart.
template <typename Half, typename Element, int kCount>
__device__ __forceinline__ void CombineInto(Element* out, int64_t stride, int count,
                                            Combine combine, float (&values)[kCount]) {
  constexpr bool kWide = sizeof(Element) == sizeof(float);
  if (combine != Combine::kStore) {
    Element old[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) old[i] = i < count ? out[i * stride] : 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float value = kWide ? old[i] : Half::ToFloat(old[i]);
      values[i] = combine == Combine::kAdd ? value + values[i] : value * values[i];
    }
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < count) out[i * stride] = kWide ? values[i] : ToSaturatedHalf<Half>(values[i]);
  }
}

// `sums` is [tokens][kSumsStride], for one strip from `first_token` on. kTokens is their most.
template <typename Half, int kTokens>
__device__ __forceinline__ void WriteStrip(const Epilogue& epilogue, float factor,
                                           const float* sums, int strip, int first_token,
                                           int tokens) {
  constexpr int kBatch = kTokens < 16 ? kTokens : 16;  // Old values that are read at once.
  const Tensor& out = epilogue.out;
  const int lane = threadIdx.x % kWarpSize;
  // A gated strip gives 16 outputs, so the warp takes two tokens at a time.
  const bool gated = epilogue.activation == Activation::kSiluGate;
  const int column = lane & (gated ? 15 : 31);
  const int output = strip * (gated ? 16 : 32) + column;
  if (output >= out.columns) return;

  const float* biases = epilogue.bias + strip * kStripColumns;
  const float bias = epilogue.bias != nullptr ? biases[column] : 0;
  const float up_bias = epilogue.bias != nullptr && gated ? biases[column + 16] : 0;
  const int step = gated ? 2 : 1;
#pragma unroll 1
  for (int token = gated ? lane / 16 : 0; token < tokens; token += kBatch * step) {
    const int count = (tokens - token + step - 1) >> (step - 1);
    const auto sum = [&](int i, int offset) {
      return i < count ? sums[(token + i * step) * kSumsStride + column + offset] : 0;
    };
    float values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) values[i] = fmaf(sum(i, 0), factor, bias);
    if (epilogue.activation != Activation::kNone) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) values[i] = Activate(values[i], epilogue.activation);
    }
    if (gated) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) values[i] *= fmaf(sum(i, 16), factor, up_bias);
    }
    const int64_t offset = (first_token + token) * out.stride + output;
    if (out.dtype == DType::kF32) {
      CombineInto<Half>(static_cast<float*>(out.data) + offset, step * out.stride, count,
                        epilogue.combine, values);
    } else {
      CombineInto<Half>(static_cast<uint16_t*>(out.data) + offset, step * out.stride, count,
                        epilogue.combine, values);
    }
  }
}

}  // namespace weft::cuda
