// A block of query rows, and their scores against a tile. Queries are scaled as they are loaded, so
// a score is one chain of multiply-adds over the channels, in units of log 2.
#pragma once

#include "kernels/attention/cpu/matrix.h"
#include "kernels/attention/cpu/tiles.h"
#include "kernels/attention/dropout.h"

namespace weft::attn {
namespace {

struct QueryRow {
  int query, head;
  int first_key, end_key;  // Neither falls from one row to the next.
  int position;
  float slope;
  uint64_t dropout_key;
};

template <typename Isa>
class Block {
 public:
  Block(const Problem& p, const Task& task, int first_row, const Matrix& queries)
      : p_(p), task_(task), queries_(queries), size_(Lesser(task.end_row - first_row, kBlockRows)) {
    const Sequence& s = task.sequence;
    for (int r = 0; r < size_; ++r) {
      const int query = (first_row + r) / p.group;
      const int head = task.kv_head * p.group + (first_row + r) % p.group;
      rows_[r] = {query,
                  head,
                  Greater(p.FirstKey(s, query), task.first_key),
                  Lesser(p.EndKey(s, query), task.end_key),
                  query + s.shift,
                  p.Slope(s, head),
                  p.drop_below > 0 ? RowKey(p, s, query, head) : 0};
    }
    LoadRows(p.q, p.scale * kToLog2, queries);
  }

  int size() const { return size_; }
  const QueryRow& operator[](int r) const { return rows_[r]; }
  char* Address(const Rows& rows, int r) const {
    return task_.sequence.Query(rows, rows_[r].query, rows_[r].head);
  }
  float& Number(const Rows& rows, int r) const {
    return task_.sequence.Number(rows, rows_[r].query, rows_[r].head);
  }

  void LoadRows(const Rows& rows, float factor, const Matrix& to) const {
    constexpr int kAhead = 8;
    for (int r = 0; r < size_; ++r) {
      if (r + kAhead < size_) PrefetchRow(p_, Address(rows, r + kAhead));
      LoadRow<Isa>(p_, Address(rows, r), factor, to.Row(r));
    }
  }

  // Calls body(tile) for the keys that any row sees, from left to right.
  template <typename Body>
  void ForEachTile(Body body) const {
    for (int start = rows_[0].first_key & -kTileKeys; start < rows_[size_ - 1].end_key;
         start += kTileKeys) {
      const Tile tile = Seen({start, 0, kTileKeys}, 0, size_);
      if (!tile.empty()) body(tile);
    }
  }

  // The part of a tile that any of these rows sees.
  Tile Seen(const Tile& tile, int first_row, int rows) const {
    return tile.Within(rows_[first_row].first_key, rows_[first_row + rows - 1].end_key);
  }

  // Sets the tile's whole columns to the dot products of these rows.
  void Score(int first_row, int rows, const Matrix& keys, const Tile& tile,
             const Matrix& out) const {
    Multiply<Isa, Mode::kSet>({out, queries_.From(first_row), keys, rows, 0, p_.head_size,
                               tile.first_column(), tile.end_column()});
  }

  // Caps, biases and masks one row of those. With a cap, `derivatives` gets that of the cap.
  void Shape(int r, const Tile& tile, float* scores, float* derivatives) const {
    const QueryRow& row = rows_[r];
    const int first = tile.first_column();
    const int end = tile.end_column();
    if (p_.softcap > 0) {
      const float cap = p_.softcap * kToLog2;
      for (int key = first; key < end; key += kLanes) {
        const Floats capped = Tanh(Load(scores + key) * (1 / cap));
        Store(capped * cap, scores + key);
        Store(Isa::MulAdd(-capped, capped, Splat(1)), derivatives + key);
      }
    }
    if (row.slope != 0) {
      for (int key = first; key < end; key += kLanes) {
        const Ints ahead = kLaneIndices + (tile.start + key - row.position);
        const Floats distance = __builtin_convertvector(ahead < 0 ? -ahead : ahead, Floats);
        Store(Isa::MulAdd(distance, Splat(-row.slope), Load(scores + key)), scores + key);
      }
    }
    const int first_seen = row.first_key - tile.start;
    const int end_seen = row.end_key - tile.start;
    if (first_seen > first) Hide(scores, first, Lesser(first_seen, end));
    if (end_seen < end) Hide(scores, Greater(end_seen, first), end);
  }

  Ints Dropped(int r, int first_key) const {
    return IsDropped(p_, rows_[r].dropout_key, Words(kLaneIndices + first_key));
  }

 private:
  WEFT_INLINE Floats Tanh(Floats x) {
    const Floats large = 1 - 2 / (1 + Exp2<Isa>(x * (2 * kToLog2)));
    return (x >= kSmallTanh) | (x <= -kSmallTanh) ? large : SmallTanh(x);
  }

  WEFT_INLINE void Hide(float* scores, int from, int to) {
    for (int key = from & -kLanes; key < to; key += kLanes) {
      const Ints keys = kLaneIndices + key;
      Store((keys >= from) & (keys < to) ? Splat(-kInfinity) : Load(scores + key), scores + key);
    }
  }

  const Problem& p_;
  const Task& task_;
  const Matrix queries_;
  const int size_;
  QueryRow rows_[kBlockRows];
};

// 2^x. A very light key weighs exactly 0, which keeps slow subnormal numbers out of the sums. NaN
// stays NaN, so that a run that has diverged shows it.
template <typename Isa>
WEFT_INLINE Floats Weight(Floats x) {
  constexpr float kLeast = -64;
  return Floats((Ints(Exp2<Isa>(x)) & (x >= kLeast)) | IsNan(x));
}

}  // namespace
}  // namespace weft::attn
