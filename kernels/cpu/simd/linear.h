// What all linear layers share: where their rows begin, and what becomes of their sums. A lane is
// an output column, so a row's arithmetic is the same in a tile of any height.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// How far ahead a lone tile prefetches in each stream.
inline constexpr size_t kStreamPrefetchBytes = 1024;

WEFT_INLINE const float* InputRow(const LinearTask& task, int row) {
  return task.in + (task.in_rows == nullptr ? row : task.in_rows[row]) * task.in_stride;
}

// x * sigmoid(t)
template <typename Isa>
WEFT_INLINE Floats Gate(Floats x, Floats t) {
  return x / (1 + Exp2<Isa>(t * -kLog2E));
}

// A NaN in `x` or `up` reaches the result.
template <typename Isa>
WEFT_INLINE Floats Activate(const LinearTask& task, Floats x, Floats up) {
  const Floats cap = Splat(task.cap);
  switch (task.activation) {
    case Activation::kNone:
      break;
    case Activation::kGeluTanh:
    case Activation::kGeluGate:
      // (1 + tanh(u)) / 2 = sigmoid(2u)
      return Gate<Isa>(x, x * Isa::MulAdd(x * x, Splat(0.0713548163f), Splat(1.59576912f))) * up;
    case Activation::kSilu:
    case Activation::kSiluGate:
      return Gate<Isa>(x, x) * up;
    case Activation::kSigmoid:
      return Gate<Isa>(1 + 0 * x, x);
    case Activation::kSoftcap:
      return Gate<Isa>(2 * cap, x * (2 / task.cap)) - cap + 0 * x;
    case Activation::kClampedGate:
      x = Isa::Min(cap, x);
      return Gate<Isa>(x, x * kClampedGateSlope) * (Isa::Max(-cap, Isa::Min(cap, up)) + 1);
  }
  return x;
}

// A tile's rows lie far apart in the output, where no hardware prefetcher finds them.
WEFT_INLINE void PrefetchOutput(const LinearTask& task, int64_t panel, int first_row, int rows) {
  const int columns = task.gated ? kLanes : kTileColumns;
  for (int row = first_row; row < first_row + rows; ++row) {
    __builtin_prefetch(task.out + row * task.out_stride + panel * columns, 1);
  }
}

// Applies the addends, the bias, the gain and the activation to a tile's sums, and combines them
// with the output.
template <typename Isa, bool kHasAddends = false>
[[gnu::noinline]] static void WriteTile(const LinearTask& task, int64_t panel, int first_row,
                                        int rows, const Floats (*sums)[2]) {
  // Apart, so that a step with no adapter pays for none.
  if (!kHasAddends && task.addends != nullptr) {
    return WriteTile<Isa, true>(task, panel, first_row, rows, sums);
  }
  const int vectors = task.gated ? 1 : 2;
  const auto argument = [&](int r, int64_t half) WEFT_INLINE_LAMBDA {
    const int64_t column = panel * kTileColumns + half * kLanes;
    Floats x = sums[r][half];
    if (task.output_scales != nullptr) x *= Load(task.output_scales + column);
    if (kHasAddends && task.addends[first_row + r] != nullptr) {
      const int64_t output = task.gated ? half * task.outputs + panel * kLanes : column;
      x += Load(task.addends[first_row + r] + output);
    }
    if (task.bias != nullptr) x += Load(task.bias + column);
    return x * task.gain;
  };
  for (int half = 0; half < vectors; ++half) {
    const int64_t column = (panel * vectors + half) * kLanes;
    const int lanes = static_cast<int>(task.outputs - column);
    if (lanes <= 0) return;
    for (int r = 0; r < rows; ++r) {
      float* out = task.out + (first_row + r) * task.out_stride + column;
      Floats y = Activate<Isa>(task, argument(r, half), task.gated ? argument(r, 1) : Splat(1));
      if (task.combine == Combine::kAdd) y += LoadSome(out, lanes);
      if (task.combine == Combine::kMultiply) y *= LoadSome(out, lanes);
      StoreSome(y, lanes, out);
    }
  }
}

}  // namespace weft::cpu
