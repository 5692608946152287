// From a warp's finished sums to the output. They pass through shared memory so that lanes run
// along a row, which serves any width and alignment with whole sectors.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/stage.cuh"

namespace weft::cuda {

// Floats from one token to the next, padded against bank conflicts.
inline constexpr int kSumsStride = kStripColumns + 4;

// SiLU, the tanh GELU and the clamped gate are all x * sigmoid(x * (a + b * x^2)), and the plain
// sigmoid lacks only the first factor. Where b is 0, b * x turns an infinity into a NaN.
__device__ __forceinline__ float Activate(float x, Activation activation) {
  constexpr float kLog2E = 1.4426950409f;
  constexpr float kGelu = 1.5957691216f;  // 2 * sqrt(2 / pi)
  const bool gelu = activation == Activation::kGeluTanh || activation == Activation::kGeluGate;
  const float slope = activation == Activation::kClampedGate ? kClampedGateSlope : 1;
  const float a = -kLog2E * (gelu ? kGelu : slope);
  const float b = gelu ? -kLog2E * kGelu * 0.044715f : 0;
  return __fdividef(activation == Activation::kSigmoid ? 1 : x, 1 + Exp2(x * fmaf(b * x, x, a)));
}

// Turns a column's sums into the arguments of the activation.
struct ColumnMap {
  __device__ float operator()(float sum) const { return fmaf(sum, factor, bias); }

  float factor;
  float bias;
};

__device__ __forceinline__ ColumnMap MapOf(const MatmulParams& params, size_t strip, int column) {
  const size_t index = strip * kStripColumns + column;
  const float* factors = params.matrix.column_factors;
  const Epilogue& epilogue = params.epilogue;
  return {(factors != nullptr ? factors[index] : params.matrix.factor) * epilogue.gain,
          epilogue.bias != nullptr ? epilogue.bias[index] * epilogue.gain : 0};
}

// In place, and in a loop that keeps the long tanhf out of the other activations' way. As in
// Saturate(), the product with 0 keeps a cap from hiding what is not finite.
__device__ __forceinline__ void SoftcapColumn(float* sums, int tokens, ColumnMap map, float cap) {
#pragma unroll 1
  for (int token = 0; token < tokens; ++token) {
    const float x = map(sums[token * kSumsStride]);
    sums[token * kSumsStride] = fmaf(x, 0, cap * tanhf(__fdividef(x, cap)));
  }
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

// `sums` is [tokens][kSumsStride], for one strip from `first_token` on.
template <typename Half, Tile kTile>
__device__ __forceinline__ void WriteStrip(const MatmulParams& params, const Share& share,
                                           float* sums, int first_token, int tokens) {
  // Old values that are read at once. The largest tiles have registers for fewer.
  constexpr int kBatch = kTile.tokens >= 16 && kTile.folds() ? 16 : 8;
  const Epilogue& epilogue = params.epilogue;
  const Activation activation = epilogue.activation;
  const Tensor& out = epilogue.out;
  // A gated strip gives 16 outputs, so the warp takes two tokens at a time.
  const bool gated = IsGated(activation);
  const int column = share.lane & (gated ? 15 : 31);
  const int output = share.strip * (gated ? 16 : 32) + column;
  if (output >= out.columns) return;

  ColumnMap map = MapOf(params, share.strip_to_read, column);
  const ColumnMap up_map = MapOf(params, share.strip_to_read, column | 16);
  if (activation == Activation::kSoftcap) {
    SoftcapColumn(sums + column, tokens, map, epilogue.cap);
    map = {1, 0};
  }
  const int step = gated ? 2 : 1;
#pragma unroll 1
  for (int token = gated ? share.lane / 16 : 0; token < tokens; token += kBatch * step) {
    const int count = (tokens - token + step - 1) >> (step - 1);
    const auto sum = [&](int i, int offset) {
      return i < count ? sums[(token + i * step) * kSumsStride + column + offset] : 0;
    };
    float values[kBatch];
    float ups[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) values[i] = map(sum(i, 0));
    if (activation != Activation::kNone && activation != Activation::kSoftcap) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) ups[i] = gated ? up_map(sum(i, 16)) : 1;
      if (activation == Activation::kClampedGate) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          values[i] = fmaf(values[i], 0, fminf(values[i], epilogue.cap));
          ups[i] = Saturate(ups[i], epilogue.cap) + 1;
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) values[i] = Activate(values[i], activation) * ups[i];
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
