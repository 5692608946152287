// Attention of some queries to one piece of keys, over the layouts in kernels/cpu/kernels.h.
//
// A score is one chain of multiply-adds over the channels. A key weighs 2^(score - the piece's
// largest), or exactly 0 if the query does not see it. The weights are summed in lane key % 8 and
// then across lanes; the values in one chain over the keys. So a key that is read only for another
// query of the tile changes no bit. Fold() alone joins pieces, left to right.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// Lighter keys weigh 0, which keeps slow subnormal numbers out of the sums.
inline constexpr float kLeastLog2Weight = -64;

static void Rotate(const AppendTask& task, float* head) {
  ForEachVector(task.pairs, [&](int64_t i, int lanes) WEFT_INLINE_LAMBDA {
    const Floats cos = LoadSome(task.cos + i, lanes);
    const Floats sin = LoadSome(task.sin + i, lanes);
    if (task.style == RotaryStyle::kHalves) {
      const Floats a = LoadSome(head + i, lanes);
      const Floats c = LoadSome(head + task.pairs + i, lanes);
      StoreSome(a * cos - c * sin, lanes, head + i);
      StoreSome(c * cos + a * sin, lanes, head + task.pairs + i);
      return;
    }
    for (int64_t lane = 0; lane < lanes; ++lane) {
      float* pair = head + 2 * (i + lane);
      const float a = pair[0];
      pair[0] = a * cos[lane] - pair[1] * sin[lane];
      pair[1] = pair[1] * cos[lane] + a * sin[lane];
    }
  });
}

// Stores `count` values, `stride` apart. It saturates them, NaN too: a weight of 0 must cancel any
// value, so that a token cannot spoil the ones before it.
template <typename Isa>
static void StoreInCache(const float* from, int count, DType dtype, uint16_t* to, int64_t stride) {
  const Floats limit = Splat(dtype == DType::kF16 ? 0x1.FFCp15f : 0x1.FEp127f);
  ForEachVector(count, [&](int first, int lanes) WEFT_INLINE_LAMBDA {
    const Floats values = Isa::Min(Isa::Max(LoadSome(from + first, lanes), -limit), limit);
    uint16_t halves[kLanes];
    if (dtype == DType::kF16) {
      Isa::StoreF16(values, halves);
    } else {
      const Words rounded = (Words(values) + 0x7FFF + ((Words(values) >> 16) & 1)) >> 16;
      WEFT_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) halves[lane] = rounded[lane];
    }
    if (stride == 1 && lanes == kLanes) {
      std::memcpy(to + first, halves, sizeof halves);
    } else {
      for (int lane = 0; lane < lanes; ++lane) to[(first + lane) * stride] = halves[lane];
    }
  });
}

template <typename Isa>
static void Append(const AppendTask& task, float* qkv) {
  const int64_t size = task.shape.head_size;
  const float scale = task.scale * kLog2E;
  for (int h = 0; h < task.shape.query_heads; ++h, qkv += size) {
    Rotate(task, qkv);
    ForEachVector(size, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
      StoreSome(LoadSome(qkv + i, lanes) * scale, lanes, qkv + i);
    });
  }
  for (int h = 0; h < task.shape.kv_heads; ++h, qkv += size) {
    uint16_t* page = task.page + h * task.head_stride;
    Rotate(task, qkv);
    StoreInCache<Isa>(qkv, size, task.dtype, page + task.slot, kPageTokens);
    StoreInCache<Isa>(qkv + task.shape.kv_heads * size, size, task.dtype,
                      page + (kPageTokens + task.slot) * size, 1);
  }
}

// Turns one query's scores for the keys [first, end) of a piece into weights, and fills the header
// of its partial. It sees [first_seen, end_seen). `first` and `end` are multiples of 16.
template <typename Isa>
[[gnu::noinline]] static void Softmax(float* scores, int first, int end, int first_seen,
                                      int end_seen, float* partial) {
  const auto hide = [&](int from, int to) WEFT_INLINE_LAMBDA {
    for (int key = from & -kLanes; key < to; key += kLanes) {
      const Ints keys = kLaneIndices + key;
      Store((keys >= from) & (keys < to) ? Splat(-kInfinity) : Load(scores + key), scores + key);
    }
  };
  if (first_seen > first) hide(first, Lesser(first_seen, end));
  if (end_seen < end) hide(Greater(end_seen, first), end);

  // Starting above -infinity gives a query that sees nothing weights of 0, rather than NaN.
  Floats low = Splat(-0x1p127f);
  Floats high = low;
  for (int key = first; key < end; key += 2 * kLanes) {
    low = Isa::Max(Load(scores + key), low);
    high = Isa::Max(Load(scores + key + kLanes), high);
  }
  const float largest = LargestLane<Isa>(Isa::Max(low, high));
  Floats totals = {};
  for (int key = first; key < end; key += kLanes) {
    const Floats below = Load(scores + key) - largest;
    const Floats weights = below < kLeastLog2Weight ? Floats{} : Exp2<Isa>(below);
    Store(weights, scores + key);
    totals += weights;
  }
  partial[0] = largest;
  partial[1] = SumOfLanes(totals);
}

template <typename Isa, DType kType, int kRows>
[[gnu::noinline]] static void AttendTile(const PieceTask& task, int first_query) {
  const Query* queries = task.queries + first_query;
  float* partials = task.partials + int64_t{first_query} * task.partial_floats;
  // The keys that any of these queries sees, counted from the piece's start.
  const int first = Greater(queries[0].first_key - task.first_key, 0);
  const int end = Lesser(queries[kRows - 1].end_key - task.first_key, kPieceKeys);
  const int first_page = first / kPageTokens;
  const int end_page = first < end ? (end + kPageTokens - 1) / kPageTokens : first_page;
  const size_t value_bytes = task.head_size * sizeof(uint16_t);
  const auto keys_of = [&](int page) {
    return reinterpret_cast<const std::byte*>(task.pages[page]);
  };

  alignas(Floats) float scores[kRows][kPieceKeys];
  const float* left[kRows];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) left[r] = queries[r].values;
  for (int page = first_page; page < end_page; ++page) {
    Floats sums[kRows][2] = {};
    MultiplyAdd<Isa, kType>(left, keys_of(page), kPageTokens * sizeof(uint16_t), task.head_size,
                            keys_of(page) + kPageTokens * value_bytes, sums);
    WEFT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      Store(sums[r][0], &scores[r][int64_t{page} * kPageTokens]);
      Store(sums[r][1], &scores[r][int64_t{page} * kPageTokens + kLanes]);
    }
  }

  for (int64_t r = 0; r < kRows; ++r) {
    Softmax<Isa>(scores[r], first_page * kPageTokens, end_page * kPageTokens,
                 queries[r].first_key - task.first_key, queries[r].end_key - task.first_key,
                 partials + r * task.partial_floats);
  }

  // Past a head's last channel, this reads other values into lanes that Finish() drops.
  for (int channel = 0; channel < task.head_size; channel += 2 * kLanes) {
    Floats sums[kRows][2] = {};
    for (int page = first_page; page < end_page; ++page) {
      const int key = Greater(first, page * kPageTokens);
      const size_t offset = key % kPageTokens * value_bytes + channel * sizeof(uint16_t);
      WEFT_UNROLL
      for (int r = 0; r < kRows; ++r) left[r] = &scores[r][key];
      MultiplyAdd<Isa, kType>(left, keys_of(page) + kPageTokens * value_bytes + offset, value_bytes,
                              Lesser(end, (page + 1) * kPageTokens) - key,
                              keys_of(kPiecePages + page) + offset, sums);
    }
    WEFT_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      float* out = partials + r * task.partial_floats + kPartialHeader + channel;
      Store(sums[r][0], out);
      Store(sums[r][1], out + kLanes);
    }
  }
}

template <typename Isa>
static void Attend(const PieceTask& task) {
  ForEachFloatTile<Isa>(task.query_count, [&](int first, auto rows) {
    if (task.dtype == DType::kF16) {
      AttendTile<Isa, DType::kF16, decltype(rows)::value>(task, first);
    } else {
      AttendTile<Isa, DType::kBF16, decltype(rows)::value>(task, first);
    }
  });
}

// A partial whose weights sum to 0 is empty.
template <typename Isa>
static void Fold(const float* partial, float* running, int count, int partial_floats) {
  for (; count > 0; --count, partial += partial_floats, running += partial_floats) {
    if (partial[1] == 0) continue;
    if (running[1] == 0) {
      std::memcpy(running, partial, partial_floats * sizeof(float));
      continue;
    }
    const float largest = partial[0] > running[0] ? partial[0] : running[0];
    const Floats below = Floats{running[0], partial[0]} - largest;
    const Floats factors = below < kLeastLog2Weight ? Floats{} : Exp2<Isa>(below);
    running[0] = largest;
    running[1] = running[1] * factors[0] + partial[1] * factors[1];
    for (int i = kPartialHeader; i < partial_floats; i += kLanes) {
      Store(Isa::MulAdd(Load(running + i), Splat(factors[0]), Load(partial + i) * factors[1]),
            running + i);
    }
  }
}

static void Finish(const float* running, int head_size, float* out) {
  const float inverse = 1 / running[1];
  ForEachVector(head_size, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    StoreSome(Load(running + kPartialHeader + i) * inverse, lanes, out + i);
  });
}

}  // namespace weft::cpu
