// The end of every linear layer, and dense layers, over the layouts in kernels/cpu/kernels.h. A
// lane is an output column, so a row's arithmetic is the same in a tile of any height. A dense sum
// is one chain of multiply-adds over the inputs, in order.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// How far ahead of its reads a dense tile prefetches.
inline constexpr size_t kPrefetchBytes = 2048;

template <typename Isa>
WEFT_INLINE Floats Activate(Activation activation, Floats x) {
  if (activation == Activation::kNone) return x;
  // Both are x * sigmoid(t), since (1 + tanh(u)) / 2 = sigmoid(2u).
  const Floats t = activation == Activation::kGeluTanh
                       ? x * Isa::MulAdd(x * x, Splat(0.0713548163f), Splat(1.59576912f))
                       : x;
  return x / (1 + Exp2<Isa>(t * -kLog2E));
}

// A tile's rows lie far apart in the output, where no hardware prefetcher finds them.
WEFT_INLINE void PrefetchOutput(const LinearTask& task, int64_t panel, int first_row, int rows) {
  const int columns = task.activation == Activation::kSiluGate ? kLanes : kTileColumns;
  for (int row = first_row; row < first_row + rows; ++row) {
    __builtin_prefetch(task.out + row * task.out_stride + panel * columns, 1);
  }
}

// Applies the bias and the activation to a tile's sums, and combines them with the output.
template <typename Isa>
[[gnu::noinline]] static void WriteTile(const LinearTask& task, int64_t panel, int first_row,
                                        int rows, const Floats (*sums)[2]) {
  const int vectors = task.activation == Activation::kSiluGate ? 1 : 2;
  const auto biased = [&](int r, int64_t half) {
    if (task.bias == nullptr) return sums[r][half];
    return sums[r][half] + Load(task.bias + panel * kTileColumns + half * kLanes);
  };
  for (int half = 0; half < vectors; ++half) {
    const int64_t column = (panel * vectors + half) * kLanes;
    const int lanes = static_cast<int>(task.outputs - column);
    if (lanes <= 0) return;
    for (int r = 0; r < rows; ++r) {
      float* out = task.out + (first_row + r) * task.out_stride + column;
      Floats y = Activate<Isa>(task.activation, biased(r, half));
      if (vectors == 1) y *= biased(r, 1);
      if (task.combine == Combine::kAdd) y += LoadSome(out, lanes);
      if (task.combine == Combine::kMultiply) y *= LoadSome(out, lanes);
      StoreSome(y, lanes, out);
    }
  }
}

template <typename Isa, DType kType, int kRows>
[[gnu::noinline]] static void MultiplyDenseTile(const LinearTask& task, int panel, int first_row) {
  PrefetchOutput(task, panel, first_row, kRows);
  const float* rows[kRows];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = task.in + (first_row + r) * task.in_stride;
  const std::byte* weights = task.weights.data + panel * task.weights.panel_bytes;
  constexpr int64_t kHalfBytes = kLanes * SizeOf(kType);
  Floats sums[kRows][2] = {};
  MultiplyAdd<Isa>(
      rows, 0, task.weights.depth, sums,
      [&](int64_t k, int half) WEFT_INLINE_LAMBDA {
        const std::byte* from = weights + (2 * k + half) * kHalfBytes;
        if constexpr (kType == DType::kF32) return Load(from);
        return kType == DType::kF16 ? Isa::LoadF16(from) : Isa::LoadBF16(from);
      },
      [&](int64_t k) WEFT_INLINE_LAMBDA {
        __builtin_prefetch(weights + 2 * k * kHalfBytes + kPrefetchBytes);
      });
  // A copy, so that the loop's sums have no address and stay in registers.
  Floats tile[kRows][2];
  ForEachInTile<kRows>([&](int r, int half) WEFT_INLINE_LAMBDA { tile[r][half] = sums[r][half]; });
  WriteTile<Isa>(task, panel, first_row, kRows, tile);
}

template <typename Isa, DType kType>
static void MultiplyDense(const LinearTask& task, int panel) {
  ForEachFloatTile<Isa>(task.rows, [&](int first_row, auto rows) {
    MultiplyDenseTile<Isa, kType, decltype(rows)::value>(task, panel, first_row);
  });
}

}  // namespace weft::cpu
