// The forward pass: an online softmax over tiles, from left to right. A row has a reference, a sum
// of the weights 2^(score - reference) in lane key % kLanes, and a sum of weighted values, to which
// each tile's is added. A few rows' scores at a time exist, in L1.
#pragma once

#include "kernels/attention/cpu/matrix.h"
#include "kernels/attention/cpu/scores.h"
#include "kernels/attention/cpu/tiles.h"

namespace weft::attn {
namespace {

// It is finite, so that a masked score less this is not NaN.
constexpr float kNoReference = -0x1.FFFFFEp127f;
// A reference moves only when a score is this far above it, so few tiles look across lanes.
constexpr float kReferenceSlack = 4;

struct RunningRow {
  Floats sums;
  float reference;
};

// Turns a row's scores into weights. Returns the factor that its earlier sums need.
template <typename Isa>
WEFT_INLINE float Weigh(float* scores, int first, int end, RunningRow& row) {
  Floats low = Splat(kNoReference);
  Floats high = low;
  for (int key = first; key < end; key += kTileColumns) {
    low = Isa::Max(Load(scores + key), low);
    high = Isa::Max(Load(scores + key + kLanes), high);
  }
  const Floats largest = Isa::Max(low, high);
  float reference = row.reference;
  float factor = 1;
  if (Isa::LaneMask(largest > reference + kReferenceSlack) != 0) {
    reference = LargestLane<Isa>(largest);
    factor = row.reference == kNoReference ? 1 : Weight<Isa>(Splat(row.reference - reference))[0];
  }
  Floats sums = {};
  for (int key = first; key < end; key += kLanes) {
    const Floats weights = Weight<Isa>(Load(scores + key) - reference);
    Store(weights, scores + key);
    sums += weights;
  }
  row = {Isa::MulAdd(row.sums, Splat(factor), sums), reference};
  return factor;
}

template <typename Isa>
static void Forward(const Problem& p, const Task& task, const Rows& partials, float* scratch) {
  const int width = WholeColumns(p.head_size);
  Arena arena(scratch);
  const Matrix keys = arena.Panels(width, kTileKeys);
  const Matrix values = arena.Panels(kTileKeys, width);
  const Matrix scores = arena.RowMajor(Isa::kFloatRows + 1, kTileKeys);
  const Matrix outputs = arena.RowMajor(kBlockRows, width);
  const Block<Isa> block(p, task, task.first_row, arena.RowMajor(kBlockRows, width));
  RunningRow running[kBlockRows];
  for (int r = 0; r < block.size(); ++r) running[r] = {Floats{}, kNoReference};
  outputs.Clear(block.size());

  block.ForEachTile([&](const Tile& tile) {
    PackTransposed<Isa>(p, TileRows(p, p.k, task, tile), tile, keys);
    Pack<Isa>(p, TileRows(p, p.v, task, tile), tile, values);
    for (int first = 0; first < block.size(); first += Isa::kFloatRows) {
      const int rows = Lesser(block.size() - first, Isa::kFloatRows);
      const Tile seen = block.Seen(tile, first, rows);
      if (seen.empty()) continue;
      block.Score(first, rows, keys, seen, scores);
      for (int r = first; r < first + rows; ++r) {
        float* row = scores.Row(r - first);
        block.Shape(r, seen, row, scores.Row(Isa::kFloatRows));
        const float factor = Weigh<Isa>(row, seen.first_column(), seen.end_column(), running[r]);
        for (int channel = 0; factor != 1 && channel < width; channel += kLanes) {
          Store(Load(outputs.Row(r) + channel) * factor, outputs.Row(r) + channel);
        }
        if (p.drop_below == 0) continue;
        for (int key = seen.first_column(); key < seen.end_column(); key += kLanes) {
          Store(block.Dropped(r, tile.start + key) ? Floats{} : Load(row + key), row + key);
        }
      }
      Multiply<Isa, Mode::kAdd>(
          {outputs.From(first), scores, values, rows, seen.first, seen.end, 0, width});
    }
  });

  for (int r = 0; r < block.size(); ++r) {
    const float sum = SumOfLanes(running[r].sums);
    const float factor = sum == 0 ? 0 : 1 / (sum * p.keep_share);
    const float lse = running[r].reference * kFromLog2 + __builtin_logf(sum);
    if (p.splits > 1) {
      float* partial =
          PartialOf(p, partials, task.sequence, block[r].query, block[r].head, task.split);
      StoreRow<Isa>(DType::kF32, outputs.Row(r), factor, p.head_size,
                    reinterpret_cast<char*>(partial));
      partial[p.head_size] = lse;
    } else {
      StoreRow<Isa>(p.dtype, outputs.Row(r), factor, p.head_size, block.Address(p.out, r));
      if (p.lse.data != nullptr) block.Number(p.lse, r) = sum == 0 ? kInfinity : lse;
    }
  }
}

template <typename Isa>
static void Probabilities(const Problem& p, const Task& task, float* scratch) {
  const int width = WholeColumns(p.head_size);
  Arena arena(scratch);
  const Matrix keys = arena.Panels(width, kTileKeys);
  const Matrix scores = arena.RowMajor(2, kTileKeys);
  const Block<Isa> block(p, task, task.first_row, arena.RowMajor(kBlockRows, width));
  block.ForEachTile([&](const Tile& tile) {
    PackTransposed<Isa>(p, TileRows(p, p.k, task, tile), tile, keys);
    for (int r = 0; r < block.size(); ++r) {
      const Tile seen = block.Seen(tile, r, 1);
      if (seen.empty()) continue;
      float* row = scores.Row(0);
      block.Score(r, 1, keys, seen, scores);
      block.Shape(r, seen, row, scores.Row(1));
      const float lse = block.Number(p.lse, r) * kToLog2;
      for (int key = seen.first_column(); key < seen.end_column(); key += kLanes) {
        const Floats weights = Weight<Isa>(Load(row + key) - lse);
        Store(block.Dropped(r, tile.start + key) ? -weights : weights, row + key);
      }
      const int64_t first = tile.start + seen.first;
      StoreRow<Isa>(p.dtype, row + seen.first, 1, seen.end - seen.first,
                    p.probabilities.At(task.sequence.index, block[r].query, block[r].head) +
                        first * BytesOf(p.dtype));
    }
  });
}

}  // namespace
}  // namespace weft::attn
