// From strided rows of any type to f32 matrices, and back.
#pragma once

#include "kernels/attention/cpu/kernels.h"
#include "kernels/attention/cpu/matrix.h"

namespace weft::attn {
namespace {

template <typename Body>
WEFT_INLINE void WithType(DType dtype, Body body) {
  if (dtype == DType::kF32) return body(std::integral_constant<DType, DType::kF32>());
  if (dtype == DType::kF16) return body(std::integral_constant<DType, DType::kF16>());
  body(std::integral_constant<DType, DType::kBF16>());
}

template <typename Isa, DType kType>
WEFT_INLINE Floats LoadVector(const char* from) {
  const auto* bytes = reinterpret_cast<const std::byte*>(from);
  if constexpr (kType == DType::kF32) return Load(from);
  return kType == DType::kF16 ? Isa::LoadF16(bytes) : Isa::LoadBF16(bytes);
}

template <typename Isa, DType kType>
[[gnu::noinline]] static Floats LoadTail(const char* from, int count) {
  char padded[sizeof(Floats)] = {};
  if (count > 0) std::memcpy(padded, from, static_cast<size_t>(count) * BytesOf(kType));
  return LoadVector<Isa, kType>(padded);
}

// A vector of a row that has `size` channels. Those past it are zeros, and are not read.
template <typename Isa, DType kType>
WEFT_INLINE Floats LoadChannels(const char* row, int64_t channel, int size) {
  const char* from = row + channel * BytesOf(kType);
  if (channel + kLanes <= size) return LoadVector<Isa, kType>(from);
  return LoadTail<Isa, kType>(from, size - static_cast<int>(channel));
}

template <typename Isa>
static void LoadRow(const Problem& p, const char* from, float factor, float* to) {
  WithType(p.dtype, [&](auto type) {
    const int size = p.head_size;
    for (int channel = 0; channel < WholeColumns(size); channel += kLanes) {
      Store(LoadChannels<Isa, type()>(from, channel, size) * factor, to + channel);
    }
  });
}

// Rounds to nearest, ties to even.
template <typename Isa>
static void StoreRow(DType dtype, const float* from, float factor, int count, char* to) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats values = Load(from + i) * factor;
    const size_t lanes = Lesser(count - static_cast<int>(i), kLanes);
    if (dtype == DType::kF32) {
      StoreSome(values, static_cast<int>(lanes), reinterpret_cast<float*>(to) + i);
      continue;
    }
    uint16_t halves[kLanes];
    if (dtype == DType::kF16) {
      Isa::StoreF16(values, halves);
    } else {
      const auto bits = Words(values);
      const Words rounded = IsNan(values) ? ~Words{} : bits + 0x7FFF + (bits >> 16 & 1);
      const Halves packed = __builtin_convertvector(rounded >> 16, Halves);
      std::memcpy(halves, &packed, sizeof halves);
    }
    if (lanes == kLanes) {
      std::memcpy(to + 2 * i, halves, sizeof halves);
    } else {
      std::memcpy(to + 2 * i, halves, 2 * lanes);
    }
  }
}

WEFT_INLINE void PrefetchRow(const Problem& p, const char* row) {
  for (int byte = 0; byte < p.head_size * BytesOf(p.dtype); byte += 64) {
    __builtin_prefetch(row + byte, 0, 2);
  }
}

// The keys [first, end) of the tile that starts at key `start`, counted from that start.
struct Tile {
  int start;
  int first, end;

  bool empty() const { return first >= end; }
  Tile Within(int first_key, int end_key) const {
    return {start, Greater(first, first_key - start), Lesser(end, end_key - start)};
  }
  int first_column() const { return first & -kTileColumns; }
  int end_column() const { return WholeColumns(end); }
};

// Where a tile's keys or values lie. The columns around them read as zeros.
class TileRows {
 public:
  TileRows(const Problem& p, const Rows& rows, const Task& task, const Tile& tile) {
    alignas(Floats) static constexpr char kZeros[sizeof(float) * kMaxHeadSize] = {};
    const char* row = nullptr;
    for (int key = tile.first_column(); key < tile.end_column(); ++key) {
      if (key < tile.first || key >= tile.end) {
        rows_[key] = kZeros;
        continue;
      }
      const bool may_turn_page = key == tile.first || key % kPageMultiple == 0;
      row = may_turn_page ? p.Key(rows, task.sequence, tile.start + key, task.kv_head)
                          : row + rows.token;
      rows_[key] = row;
      PrefetchRow(p, row);
    }
  }

  const char* operator[](int key) const { return rows_[key]; }

 private:
  const char* rows_[kTileKeys];
};

// To [key][channel].
template <typename Isa>
static void Pack(const Problem& p, const TileRows& rows, const Tile& tile, const Matrix to) {
  WithType(p.dtype, [&](auto type) {
    const int size = p.head_size;
    for (int key = tile.first, end = tile.end; key < end; ++key) {
      const char* row = rows[key];
      for (int channel = 0; channel < size; channel += kTileColumns) {
        float* panel = to.At(key, channel);
        Store(LoadChannels<Isa, type()>(row, channel, size), panel);
        Store(LoadChannels<Isa, type()>(row, channel + kLanes, size), panel + kLanes);
      }
    }
  });
}

// Swaps the off-diagonal squares of side kSide in each square of twice that.
template <int kSide = kLanes / 2, int... kLane>
WEFT_INLINE void Transpose(Floats (&square)[kLanes], std::integer_sequence<int, kLane...> lanes) {
  WEFT_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if ((i & kSide) != 0) continue;
    const Floats a = square[i];
    const Floats b = square[i + kSide];
    square[i] = __builtin_shufflevector(a, b, (kLane & kSide ? kLanes + kLane - kSide : kLane)...);
    square[i + kSide] =
        __builtin_shufflevector(a, b, (kLane & kSide ? kLanes + kLane : kLane + kSide)...);
  }
  if constexpr (kSide > 1) Transpose<kSide / 2>(square, lanes);
}

// To panels of [channel][key].
template <typename Isa>
static void PackTransposed(const Problem& p, const TileRows& rows, const Tile& tile,
                           const Matrix to) {
  WithType(p.dtype, [&](auto type) {
    const int size = p.head_size;
    for (int key = tile.first_column(), end = tile.end_column(); key < end; key += kLanes) {
      for (int channel = 0; channel < size; channel += kLanes) {
        Floats square[kLanes];
        if (channel + kLanes <= size) {
          WEFT_UNROLL
          for (int i = 0; i < kLanes; ++i) {
            square[i] = LoadVector<Isa, type()>(rows[key + i] + int64_t{channel} * BytesOf(type()));
          }
        } else {
          WEFT_UNROLL
          for (int i = 0; i < kLanes; ++i) {
            square[i] = LoadChannels<Isa, type()>(rows[key + i], channel, size);
          }
        }
        Transpose(square, EachLane());
        float* column = to.At(channel, key);
        WEFT_UNROLL
        for (int64_t i = 0; i < kLanes; ++i) Store(square[i], column + i * kTileColumns);
      }
    }
  });
}

}  // namespace
}  // namespace weft::attn
