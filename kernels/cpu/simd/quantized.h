// Takes the rows of a quantized layer through a panel, a tile at a time. How the panel's groups are
// read and summed is up to a `Form`, from simd/groups.h or simd/blocks.h:
//
//   GroupInputs, GroupBytes   the size of a group
//   AddGroup                  adds one to the totals of a tile
//   kBlockLines               the cache lines that it prefetches for each block of inputs
//   Unpacked, Unpack          a form that is larger and quicker to read, and that gives the same
//                             bits. Unpacked is the form itself if there is none.
//   kTilesToUnpack            so many tiles repay unpacking a panel once for all of them
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// A lone row has the registers to read its streams in step, which keeps memory busier.
inline constexpr size_t kRowPrefetchBytes = 512;

// Where the next prefetch goes, and how far the one after it is.
struct Lookahead {
  const std::byte* next;
  size_t step;
};

template <int kLines, int kPanels>
WEFT_INLINE void Prefetch(Lookahead& ahead, size_t apart) {
  WEFT_UNROLL
  for (int line = 0; line < kLines; ++line, ahead.next += ahead.step) {
    WEFT_UNROLL
    for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead.next + p * apart);
  }
}

// Multiplies one tile of rows by the task's streams, from `panel` on: a group of kPanels of them at
// once, and then of the next.
template <typename Isa, typename Form, int kRows, int kPanels = 1, bool kHasStreams = true>
[[gnu::noinline]] static void MultiplyQuantizedTile(const LinearTask& task, int panel_index,
                                                    int first_row, const std::byte* panel,
                                                    Lookahead ahead) {
  const Panels weights = task.weights;
  const int streams = kPanels > 1 ? kPanels : kHasStreams ? task.streams : 1;
  const size_t stream_bytes = task.stream_panels * weights.panel_bytes;
  const InputBlock* blocks = task.blocks + int64_t{first_row} * weights.blocks;

  Floats totals[kMostStreams * kRows][2];
  for (int64_t s = 0; s < streams; ++s) {
    PrefetchOutput(task, panel_index + s * task.stream_panels, first_row, kRows);
    ForEachInTile<kRows>([&](int r, int half)
                             WEFT_INLINE_LAMBDA { totals[s * kRows + r][half] = Floats{}; });
  }
  KeepInMemory(totals);
  for (int left = weights.depth; left > 0;) {
    const int inputs = Form::GroupInputs(weights, left);
    const size_t group_blocks = (inputs + kBlockInputs - 1) / size_t{kBlockInputs};
    for (int64_t s = 0; s < streams; s += kPanels) {
      Form::template AddGroup<kRows, kPanels>(
          weights, panel + s * stream_bytes, stream_bytes, group_blocks, blocks,
          {ahead.next + s * stream_bytes, ahead.step}, &totals[s * kRows]);
    }
    left -= inputs;
    panel += Form::GroupBytes(weights, inputs);
    blocks += group_blocks * kRows;
    ahead.next += group_blocks * Form::kBlockLines * ahead.step;
  }
  for (int64_t s = 0; s < streams; ++s) {
    WriteTile<Isa>(task, panel_index + s * task.stream_panels, first_row, kRows,
                   &totals[s * kRows]);
  }
}

template <typename Isa, typename Form>
static void MultiplyQuantized(const LinearTask& task, int panel_index) {
  using Unpacked = typename Form::Unpacked;
  constexpr int kRows = Isa::kIntegerRows;
  const Panels& weights = task.weights;
  const std::byte* panel = weights.data + panel_index * weights.panel_bytes;
  const int tiles = (task.rows + kRows - 1) / kRows;
  // While they work on one panel, the tiles each prefetch their share of the next.
  const size_t share = weights.panel_bytes / tiles;
  const size_t block_share = share / weights.blocks;
  if (task.rows == 1 && task.streams == kMostStreams) {
    return MultiplyQuantizedTile<Isa, Form, 1, kMostStreams>(
        task, panel_index, 0, panel,
        {panel + kRowPrefetchBytes, block_share / Form::kBlockLines + 1});
  }
  const std::byte* ahead = panel + (tiles == 1 ? kStreamPrefetchBytes : weights.panel_bytes);
  int row = 0;
  if constexpr (!std::is_same_v<Form, Unpacked>) {
    if (tiles >= Form::kTilesToUnpack) {
      Form::Unpack(weights, panel, task.unpacked);
      const size_t step = block_share / Unpacked::kBlockLines + 1;
      for (; row + kRows <= task.rows; row += kRows, ahead += share) {
        MultiplyQuantizedTile<Isa, Unpacked, kRows, 1, /*kHasStreams=*/false>(
            task, panel_index, row, task.unpacked, {ahead, step});
      }
    }
  }
  for (; row < task.rows; row += kRows, ahead += share) {
    WithRows<kRows>(Lesser(kRows, task.rows - row), [&](auto rows) {
      MultiplyQuantizedTile<Isa, Form, decltype(rows)::value>(
          task, panel_index, row, panel, {ahead, block_share / Form::kBlockLines + 1});
    });
  }
}

}  // namespace weft::cpu
