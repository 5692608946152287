// Layers of floats and of FP8, which are multiplied in f32, over the layouts in
// kernels/cpu/kernels.h.
//
// A group's sum is one chain of multiply-adds over its inputs, in order. With FP8, the total adds
// each group's sum times its scale, from left to right.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/minifloats.h"
#include "kernels/cpu/simd/strips.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// How far ahead of its reads a dense tile prefetches.
inline constexpr size_t kPrefetchBytes = 2048;
// The rows that go through a panel's strips together.
inline constexpr int kMostStripRows = 96;

enum class Values { kF32, kF16, kBF16, kFp8 };

// What one input takes in a panel.
template <Values kValues>
static constexpr int64_t kInputBytes = kValues == Values::kF32   ? 2 * sizeof(Floats)
                                       : kValues == Values::kFp8 ? kPairedBytes
                                                                 : 2 * sizeof(Halves);

template <typename Isa, Values kValues>
WEFT_INLINE Floats LoadWeights(const std::byte* input, int half) {
  if constexpr (kValues == Values::kFp8) return LoadFp8<Isa>(input, half);
  const std::byte* from = input + half * kInputBytes<kValues> / 2;
  if constexpr (kValues == Values::kF32) return Load(from);
  return kValues == Values::kF16 ? Isa::LoadF16(from) : Isa::LoadBF16(from);
}

// Multiplies one tile of rows by kPanels of the task's streams, from `panel` on.
template <typename Isa, Values kValues, int kRows, int kPanels = 1>
[[gnu::noinline]] static void MultiplyDenseTile(const LinearTask& task, int panel_index,
                                                int first_row, const std::byte* panel) {
  constexpr size_t kAhead = kPanels == 1 ? kPrefetchBytes : kStreamPrefetchBytes;
  const Panels weights = task.weights;
  const bool scaled = weights.encoding == Encoding::kFp8;
  const size_t apart = task.stream_panels * weights.panel_bytes;
  const float* rows[kRows];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = InputRow(task, first_row + r);
  for (int p = 0; p < kPanels; ++p) {
    PrefetchOutput(task, panel_index + p * task.stream_panels, first_row, kRows);
  }

  Floats totals[kPanels][kRows][2];
  for (int first = 0; first < weights.depth; first += weights.group_size) {
    const int end = Lesser(first + weights.group_size, weights.depth);
    const std::byte* scales = panel + first * kInputBytes<kValues>;
    // `panel` moves past scales only, so that input k's weights lie k inputs after it.
    if (scaled) panel += 2 * sizeof(Floats);
    Floats sums[kPanels][kRows][2] = {};
    const auto add = [&](int p, int64_t from, int64_t to) WEFT_INLINE_LAMBDA {
      const auto input = [&](int64_t k) WEFT_INLINE_LAMBDA {
        return panel + p * apart + k * kInputBytes<kValues>;
      };
      MultiplyAdd<Isa>(
          rows, from, to, sums[p],
          [&](int64_t k, int half)
              WEFT_INLINE_LAMBDA { return LoadWeights<Isa, kValues>(input(k), half); },
          [&](int64_t k) WEFT_INLINE_LAMBDA { __builtin_prefetch(input(k) + kAhead); });
    };
    if constexpr (kPanels == 1) {
      add(0, first, end);
    } else {
      for (int64_t k = first; k < end; ++k) {
        WEFT_UNROLL
        for (int p = 0; p < kPanels; ++p) add(p, k, k + 1);
      }
    }

    ForEachInTile<kPanels * kRows>([&](int i, int half) WEFT_INLINE_LAMBDA {
      const int p = i / kRows;
      Floats sum = sums[p][i % kRows][half];
      if (scaled) sum *= Load(scales + p * apart + half * sizeof(Floats));
      Floats& total = totals[p][i % kRows][half];
      total = first == 0 ? sum : total + sum;
    });
    KeepInMemory(totals);
  }
  for (int p = 0; p < kPanels; ++p) {
    WriteTile<Isa>(task, panel_index + p * task.stream_panels, first_row, kRows, totals[p]);
  }
}

// Multiplies at most kMostStripRows rows by a panel.
template <typename Isa, Values kValues>
static void MultiplyStrips(const LinearTask& task, int panel_index, int first_row, int rows,
                           const std::byte* panel) {
  constexpr int64_t kLineBytes = 64;
  const Panels weights = task.weights;
  Strip strip;
  alignas(Floats) float sums[kMostStripRows][kTileColumns];
  Floats totals[kMostStripRows][2];
  for (int group = 0; group < weights.depth; group += weights.group_size) {
    const int end = Lesser(group + weights.group_size, weights.depth);
    const std::byte* scales = panel;
    if (kValues == Values::kFp8) panel += 2 * sizeof(Floats);
    for (int first = group; first < end; first += kStripDepth) {
      const int depth = Lesser(kStripDepth, end - first);
      for (int k = 0; k < depth; ++k, panel += kInputBytes<kValues>) {
        strip[k][0] = LoadWeights<Isa, kValues>(panel, 0);
        strip[k][1] = LoadWeights<Isa, kValues>(panel, 1);
      }
      // The tiles fetch the next strip between them.
      const std::byte* ahead = panel;
      const int64_t lines = depth * kInputBytes<kValues> * Isa::kFloatRows / kLineBytes / rows + 1;
      AddStripToRows<Isa>(
          rows, [&](int row) { return InputRow(task, first_row + row) + first; }, strip, depth,
          {sums[0], kTileColumns, first == group},
          [&] {
            for (int i = 0; i < lines; ++i, ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
          });
    }
    for (int i = 0; i < 2 * rows; ++i) {
      const int64_t half = i % 2;
      Floats sum = Load(sums[i / 2] + half * kLanes);
      if (kValues == Values::kFp8) sum *= Load(scales + half * sizeof(Floats));
      totals[i / 2][half] = group == 0 ? sum : totals[i / 2][half] + sum;
    }
  }
  WriteTile<Isa>(task, panel_index, first_row, rows, totals);
}

template <typename Isa, Values kValues>
static void MultiplyDense(const LinearTask& task, int panel_index) {
  for (int s = 0; s < task.streams; ++s, panel_index += task.stream_panels) {
    const std::byte* panel = task.weights.data + panel_index * task.weights.panel_bytes;
    if (task.streams == kMostStreams) {
      return MultiplyDenseTile<Isa, kValues, 1, kMostStreams>(task, panel_index, 0, panel);
    }
    if (task.rows < kLeastStripRows<Isa>) {
      ForEachFloatTile<Isa>(task.rows, [&](int first_row, auto rows) {
        MultiplyDenseTile<Isa, kValues, rows()>(task, panel_index, first_row, panel);
      });
      continue;
    }
    for (int row = 0, parts = (task.rows - 1) / kMostStripRows + 1; parts > 0; --parts) {
      const int rows = (task.rows - row) / parts;
      MultiplyStrips<Isa, kValues>(task, panel_index, row, rows, panel);
      row += rows;
    }
  }
}

}  // namespace weft::cpu
