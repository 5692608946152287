// The two products of an adapter's term, over panels of floats as in kernels/cpu/kernels.h. A last
// panel whose outputs fit in one vector is only that wide. A sum is one chain of multiply-adds over
// its inputs, in order, and is then multiplied by the scale.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/dense.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

template <typename Isa, Values kValues, int kRows, int kVectors>
WEFT_INLINE void MultiplyLowRankPanel(const LowRankTask& task, const int32_t* rows,
                                      const float* const (&in)[kRows], int64_t panel) {
  const std::byte* weights = task.weights.data + panel * task.weights.panel_bytes;
  const auto input = [&](int64_t k) WEFT_INLINE_LAMBDA {
    return weights + k * (kInputBytes<kValues> / 2 * kVectors);
  };
  // A narrow panel's second sums are never stored, so the compiler drops them.
  Floats sums[kRows][2] = {};
  MultiplyAdd<Isa>(
      in, 0, task.weights.depth, sums,
      [&](int64_t k, int half)
          WEFT_INLINE_LAMBDA { return LoadWeights<Isa, kValues>(input(k), half % kVectors); },
      [&](int64_t k) WEFT_INLINE_LAMBDA { __builtin_prefetch(input(k) + kPrefetchBytes); });
  ForEachInTile<kRows>([&](int r, int64_t half) WEFT_INLINE_LAMBDA {
    if (half == kVectors) return;
    const int64_t column = panel * kTileColumns + half * kLanes;
    StoreSome(sums[r][half] * task.scale, static_cast<int>(task.outputs - column),
              task.out + rows[r] * task.out_stride + column);
  });
}

template <typename Isa, Values kValues, int kRows>
static void MultiplyLowRankTile(const LowRankTask& task, const int32_t* rows) {
  const float* in[kRows];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) in[r] = task.in + rows[r] * task.in_stride;
  for (int64_t panel = task.first_panel; panel < task.end_panel; ++panel) {
    if (task.outputs - panel * kTileColumns > kLanes) {
      MultiplyLowRankPanel<Isa, kValues, kRows, 2>(task, rows, in, panel);
    } else {
      MultiplyLowRankPanel<Isa, kValues, kRows, 1>(task, rows, in, panel);
    }
  }
}

template <typename Isa>
static void MultiplyLowRank(const LowRankTask& task) {
  ForEachFloatTile<Isa>(task.row_count, [&](int first, auto count) {
    const int32_t* rows = task.rows + first;
    switch (task.weights.dtype) {
      case DType::kF32:
        return MultiplyLowRankTile<Isa, Values::kF32, count()>(task, rows);
      case DType::kF16:
        return MultiplyLowRankTile<Isa, Values::kF16, count()>(task, rows);
      case DType::kBF16:
        return MultiplyLowRankTile<Isa, Values::kBF16, count()>(task, rows);
    }
  });
}

}  // namespace weft::cpu
