// The backward pass, which computes the weights again from the log-sum-exp.
//
//   P = 2^(score - lse)    dS = P * (dO . V - delta)    delta = dO . O
//   dQ = dS K              dK = dS' Q                   dV = P' dO
//
// A row of dQ adds up its tiles from left to right, and one of dK or dV its strips from the top
// down. Each of those terms is summed from zero.
#pragma once

#include "kernels/attention/cpu/matrix.h"
#include "kernels/attention/cpu/scores.h"
#include "kernels/attention/cpu/tiles.h"

namespace weft::attn {
namespace {

template <typename Isa>
class Gradients {
 public:
  // This is also enough for the forward pass.
  static int64_t ScratchFloats(const Problem& p, int keys) {
    const int width = WholeColumns(p.head_size);
    return 2 * Arena::FloatsFor(width, kTileKeys) +
           Arena::FloatsFor(2 * kStripRows + 1, kTileKeys) +
           Arena::FloatsFor(kTileKeys + 3 * kBlockRows + int64_t{2} * keys, width);
  }

  static void Run(const Problem& p, const Task& task, float* scratch) {
    Gradients gradients(p, task, Arena(scratch));
    for (int row = task.first_row; row < task.end_row; row += kBlockRows) gradients.AddBlock(row);
    gradients.StoreKeys();
  }

 private:
  Gradients(const Problem& p, const Task& task, Arena arena)
      : p_(p),
        task_(task),
        width_(WholeColumns(p.head_size)),
        own_keys_(task.key_gradients ? task.end_key - task.first_key : 0),
        keys_by_channel_(arena.Panels(width_, kTileKeys)),
        values_by_channel_(arena.Panels(width_, kTileKeys)),
        keys_(arena.Panels(kTileKeys, width_)),
        weights_(arena.RowMajor(kStripRows, kTileKeys)),
        ds_(arena.RowMajor(kStripRows, kTileKeys)),
        cap_derivatives_(arena.RowMajor(1, kTileKeys).data),
        queries_(arena.RowMajor(kBlockRows, width_)),
        dout_(arena.RowMajor(kBlockRows, width_)),
        dq_(arena.RowMajor(kBlockRows, width_)),
        dk_(arena.RowMajor(own_keys_, width_)),
        dv_(arena.RowMajor(own_keys_, width_)) {
    dk_.Clear(own_keys_);
    dv_.Clear(own_keys_);
  }

  void AddBlock(int first_row) {
    const Block<Isa> block(p_, task_, first_row, queries_);
    block.LoadRows(p_.dout, 1, dout_);
    block.LoadRows(p_.out, 1, dq_);
    for (int r = 0; r < block.size(); ++r) {
      Floats sums = {};
      for (int i = 0; i < width_; i += kLanes) {
        sums = Isa::MulAdd(Load(dout_.Row(r) + i), Load(dq_.Row(r) + i), sums);
      }
      deltas_[r] = SumOfLanes(sums);
      lse_[r] = block.Number(p_.lse, r) * kToLog2;
    }
    dq_.Clear(block.size());

    block.ForEachTile([&](const Tile& tile) {
      const TileRows keys(p_, p_.k, task_, tile);
      PackTransposed<Isa>(p_, keys, tile, keys_by_channel_);
      if (task_.query_gradients) Pack<Isa>(p_, keys, tile, keys_);
      PackTransposed<Isa>(p_, TileRows(p_, p_.v, task_, tile), tile, values_by_channel_);
      for (int strip = 0; strip < block.size(); strip += kStripRows) {
        const int rows = Lesser(block.size() - strip, kStripRows);
        const Tile seen = block.Seen(tile, strip, rows);
        if (seen.empty()) continue;
        Differentiate(block, strip, rows, seen);
        if (task_.key_gradients) AddToKeys(block, strip, rows, seen);
      }
    });
    for (int r = 0; task_.query_gradients && r < block.size(); ++r) {
      StoreRow<Isa>(p_.dtype, dq_.Row(r), p_.scale, p_.head_size, block.Address(p_.dq, r));
    }
  }

  // Fills a strip's P and dS, and adds to its dQ.
  void Differentiate(const Block<Isa>& block, int strip, int strip_rows, const Tile& tile) {
    for (int first = 0; first < strip_rows; first += Isa::kFloatRows) {
      const int rows = Lesser(strip_rows - first, Isa::kFloatRows);
      const Tile seen = block.Seen(tile, strip + first, rows);
      const int first_column = seen.empty() ? tile.end_column() : seen.first_column();
      const int end_column = seen.empty() ? tile.end_column() : seen.end_column();
      for (int r = first; r < first + rows; ++r) {
        ClearColumns(r, tile.first_column(), first_column);
        ClearColumns(r, end_column, tile.end_column());
      }
      if (seen.empty()) continue;
      block.Score(strip + first, rows, keys_by_channel_, seen, weights_.From(first));
      Multiply<Isa, Mode::kSet>({ds_.From(first), dout_.From(strip + first), values_by_channel_,
                                 rows, 0, p_.head_size, first_column, end_column});
      for (int r = first; r < first + rows; ++r) {
        DifferentiateRow(block, strip + r, seen, weights_.Row(r), ds_.Row(r));
      }
      if (!task_.query_gradients) continue;
      Multiply<Isa, Mode::kAdd>(
          {dq_.From(strip + first), ds_.From(first), keys_, rows, seen.first, seen.end, 0, width_});
    }
  }

  void ClearColumns(int r, int first, int end) {
    for (int key = first; key < end; key += kLanes) {
      Store(Floats{}, weights_.Row(r) + key);
      Store(Floats{}, ds_.Row(r) + key);
    }
  }

  // Turns dot products into P, and dO . V into dS. Afterwards P is 0 where it was dropped.
  void DifferentiateRow(const Block<Isa>& block, int r, const Tile& tile, float* weights,
                        float* ds) const {
    block.Shape(r, tile, weights, cap_derivatives_);
    const float lse = lse_[r];
    const float delta = deltas_[r];
    const bool drops = p_.drop_below > 0;
    const bool lone = drops && SeesOneKey(p_, task_.sequence, block[r].query);
    const bool caps = p_.softcap > 0;
    const float boost = 1 / p_.keep_share;
    for (int key = tile.first_column(), end = tile.end_column(); key < end; key += kLanes) {
      const Floats weight = Weight<Isa>(Load(weights + key) - lse);
      Floats kept = weight;
      Floats gradient = Load(ds + key);
      if (drops) {
        const Ints dropped = block.Dropped(r, tile.start + key);
        kept = dropped ? Floats{} : weight;
        gradient = dropped ? Floats{} : gradient * boost;
        if (lone) gradient = Splat(delta);
      }
      gradient = weight * (gradient - delta);
      if (caps) gradient *= Load(cap_derivatives_ + key);
      Store(kept, weights + key);
      Store(gradient, ds + key);
    }
  }

  void AddToKeys(const Block<Isa>& block, int strip, int rows, const Tile& tile) {
    const auto add = [&](const Matrix& sums, const Matrix& factors, const Matrix& right) {
      int first_row = 0;
      int end_row = 0;
      for (int first = tile.first; first < tile.end; first += Isa::kFloatRows) {
        const int keys = Lesser(tile.end - first, Isa::kFloatRows);
        const int key = tile.start + first;
        while (first_row < rows && block[strip + first_row].end_key <= key) ++first_row;
        while (end_row < rows && block[strip + end_row].first_key < key + keys) ++end_row;
        Multiply<Isa, Mode::kAddTransposed>({sums.From(key - task_.first_key),
                                             {factors.data + first, factors.row_stride},
                                             right.From(strip),
                                             keys,
                                             first_row,
                                             end_row,
                                             0,
                                             width_});
      }
    };
    add(dv_, weights_, dout_);
    add(dk_, ds_, queries_);
  }

  // The queries were scaled into units of log 2.
  void StoreKeys() const {
    for (int i = 0; i < own_keys_; ++i) {
      const auto to = [&](const Rows& rows) {
        return p_.Key(rows, task_.sequence, task_.first_key + i, task_.kv_head);
      };
      StoreRow<Isa>(p_.dtype, dk_.Row(i), kFromLog2, p_.head_size, to(p_.dk));
      StoreRow<Isa>(p_.dtype, dv_.Row(i), 1 / p_.keep_share, p_.head_size, to(p_.dv));
    }
  }

  const Problem& p_;
  const Task& task_;
  const int width_;
  const int own_keys_;
  const Matrix keys_by_channel_, values_by_channel_, keys_;  // Of a tile.
  const Matrix weights_, ds_;                                // Of a strip and a tile.
  float* const cap_derivatives_;                             // Of a row and a tile.
  const Matrix queries_, dout_, dq_;                         // Of a block.
  const Matrix dk_, dv_;                                     // Of the task.
  float lse_[kBlockRows];
  float deltas_[kBlockRows];
};

}  // namespace
}  // namespace weft::attn
