// Attention of some queries to one piece of keys, over the layouts in kernels/cpu/kernels.h.
//
// A score is one chain of multiply-adds over the channels. A key weighs 2^(score - the piece's
// largest), or exactly 0 if the query does not see it. The weights are summed in lane key % kLanes
// and then across lanes; the values in one chain over the keys. So a key that is read only for
// another query of the tile changes no bit. Fold() alone joins pieces, left to right. An int8 code
// times its scale is exact in f32, and is then used as any other key or value.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/append.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// Lighter keys weigh 0, which keeps slow subnormal numbers out of the sums.
inline constexpr float kLeastLog2Weight = -64;

// Scores are in units of log 2. One that is not finite becomes NaN, so that the cap hides no fault.
template <typename Isa>
[[gnu::noinline]] static void CapScores(float* scores, int first, int end, float softcap) {
  const float limit = softcap * kLog2E;
  const float inward = 2 / softcap;
  for (int key = first; key < end; key += kLanes) {
    const Floats score = Load(scores + key);
    const Floats tanh = 1 - 2 / (1 + Exp2<Isa>(score * inward));
    Store(Isa::MulAdd(score, Floats{}, tanh * limit), scores + key);
  }
}

// Turns one query's scores for the keys [first, end) of a piece into weights, and fills the header
// of its partial. It sees [first_seen, end_seen). `first` and `end` are multiples of kTileColumns.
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
  for (int key = first; key < end; key += kTileColumns) {
    low = Isa::Max(Load(scores + key), low);
    high = Isa::Max(Load(scores + key + kLanes), high);
  }
  const float largest = LargestLane<Isa>(Isa::Max(low, high));
  Floats totals = {};
  // Max and Exp2 both drop a NaN, which must reach the output.
  Ints nans = {};
  for (int key = first; key < end; key += kLanes) {
    const Floats below = Load(scores + key) - largest;
    const Floats weights = below < kLeastLog2Weight ? Floats{} : Exp2<Isa>(below);
    Store(weights, scores + key);
    totals += weights;
    nans |= ~(below <= 0);
  }
  partial[0] = largest;
  partial[1] = Isa::LaneMask(nans) == 0 ? SumOfLanes(totals) : kNotANumber;
}

template <CacheFormat kFormat>
inline constexpr int64_t kElementBytes = kFormat == CacheFormat::kInt8 ? 1 : 2;

// A vector of keys or values. Only int8 uses `scales`.
template <typename Isa, CacheFormat kFormat>
WEFT_INLINE Floats LoadCached(const std::byte* half, int64_t element, Floats scales) {
  const std::byte* from = half + element * kElementBytes<kFormat>;
  if constexpr (kFormat == CacheFormat::kInt8) return Isa::LoadInt8(from) * scales;
  return kFormat == CacheFormat::kF16 ? Isa::LoadF16(from) : Isa::LoadBF16(from);
}

// For int8, the scales of a page's tokens in the block that holds `channel`.
template <typename Isa, CacheFormat kFormat>
WEFT_INLINE void LoadScales(const std::byte* half, int64_t head_size, int64_t channel,
                            float (&scales)[kPageTokens]) {
  if constexpr (kFormat == CacheFormat::kInt8) {
    const std::byte* from = half + kPageTokens * (head_size + channel / kCacheBlock * 2);
    WEFT_UNROLL
    for (int token = 0; token < kPageTokens; token += kLanes) {
      Store(Isa::LoadF16(from + token * sizeof(uint16_t)), scales + token);
    }
  }
}

// Over all its steps, this fetches the keys or the values of a piece, from `start` bytes into its
// pages. The pages take turns, since memory delivers more to a thread that reads several places.
template <CacheFormat kFormat>
WEFT_INLINE void PrefetchPiece(const std::byte* const (&pages)[kPiecePages], size_t start,
                               size_t step) {
  __builtin_prefetch(pages[step % kPiecePages] + start +
                     step / kPiecePages * kTileColumns * kElementBytes<kFormat>);
}

// Scores kTileColumns keys from `first_key` on, and prefetches as much of the piece's values.
template <typename Isa, CacheFormat kFormat, int kRows>
WEFT_INLINE void ScoreKeys(const float* const (&queries)[kRows], const PieceTask& task,
                           int first_key, Floats (&sums)[kRows][2]) {
  constexpr int kPages = kTileColumns > kPageTokens ? 2 : 1;
  const HeadLayout head = task.head;
  const std::byte* const* first_page = task.keys + first_key / kPageTokens;
  const std::byte* const pages[2] = {first_page[0], first_page[kPages - 1]};
  const int first_token = kTileColumns < kPageTokens ? first_key % kPageTokens : 0;
  const int tokens[2] = {first_token, first_token + kLanes % kPageTokens};
  const int block = kFormat == CacheFormat::kInt8 ? kCacheBlock : head.size;
  const int first_step = first_key / kTileColumns * head.size;
  for (int first = 0; first < head.size; first += block) {
    float scales[kPages][kPageTokens] = {};
    for (int i = 0; i < kPages; ++i)
      LoadScales<Isa, kFormat>(pages[i], head.size, first, scales[i]);
    MultiplyAdd<Isa>(
        queries, first, Lesser(first + block, head.size), sums,
        [&](int64_t channel, int half) WEFT_INLINE_LAMBDA {
          return LoadCached<Isa, kFormat>(pages[half], channel * kPageTokens + tokens[half],
                                          Load(scales[half % kPages] + tokens[half]));
        },
        [&](int64_t channel) WEFT_INLINE_LAMBDA {
          PrefetchPiece<kFormat>(task.pages, head.values_offset, first_step + channel);
        });
  }
}

// Adds kTileColumns channels of a page's values [first, end), and prefetches as much of the next
// piece's keys. Past a head's last channel, it reads other bytes into lanes that Finish() drops.
template <typename Isa, CacheFormat kFormat, int kRows>
WEFT_INLINE void SumPage(const float* const (&weights)[kRows], int first, int end,
                         const PieceTask& task, int page, int64_t channel,
                         Floats (&sums)[kRows][2]) {
  const int64_t size = task.head.size;
  const std::byte* values = task.pages[page] + task.head.values_offset;
  const int64_t first_step = channel / kTileColumns * kPieceKeys + int64_t{page} * kPageTokens;
  float scales[kPageTokens] = {};
  LoadScales<Isa, kFormat>(values, size, channel, scales);
  MultiplyAdd<Isa>(
      weights, first, end, sums,
      [&](int64_t token, int64_t half) WEFT_INLINE_LAMBDA {
        const Floats scale = kFormat == CacheFormat::kInt8 ? Splat(scales[token]) : Floats{};
        return LoadCached<Isa, kFormat>(values, token * size + channel + half * kLanes, scale);
      },
      [&](int64_t token)
          WEFT_INLINE_LAMBDA { PrefetchPiece<kFormat>(task.next_pages, 0, first_step + token); });
}

template <typename Isa, CacheFormat kFormat, int kRows>
[[gnu::noinline]] static void AttendTile(const PieceTask& task, int first_query) {
  const Query* queries = task.queries + first_query;
  const int64_t partial_floats = task.partial_floats;
  float* partials = task.partials + first_query * partial_floats;
  // The keys that any of these queries sees, counted from the piece's start.
  const int first = Greater(queries[0].first_key - task.first_key, 0);
  const int end = Lesser(queries[kRows - 1].end_key - task.first_key, kPieceKeys);
  const int first_page = first / kPageTokens;
  const int end_page = first < end ? (end + kPageTokens - 1) / kPageTokens : first_page;
  const int first_scored = first & -kTileColumns;
  const int end_scored = first < end ? (end + kTileColumns - 1) & -kTileColumns : first_scored;

  alignas(Floats) float scores[kRows][kPieceKeys];
  const float* left[kRows];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) left[r] = queries[r].values;
  for (int key = first_scored; key < end_scored; key += kTileColumns) {
    Floats sums[kRows][2] = {};
    ScoreKeys<Isa, kFormat>(left, task, key, sums);
    ForEachInTile<kRows>([&](int r, int64_t half) WEFT_INLINE_LAMBDA {
      Store(sums[r][half], &scores[r][key + half * kLanes]);
    });
  }

  for (int r = 0; r < kRows; ++r) {
    if (task.softcap != 0) CapScores<Isa>(scores[r], first_scored, end_scored, task.softcap);
    Softmax<Isa>(scores[r], first_scored, end_scored, queries[r].first_key - task.first_key,
                 queries[r].end_key - task.first_key, partials + r * partial_floats);
  }

  for (int channel = 0; channel < task.head.value_size; channel += kTileColumns) {
    Floats sums[kRows][2] = {};
    for (int page = first_page; page < end_page; ++page) {
      const int start = page * kPageTokens;
      WEFT_UNROLL
      for (int r = 0; r < kRows; ++r) left[r] = &scores[r][start];
      SumPage<Isa, kFormat>(left, Greater(first - start, 0), Lesser(end - start, kPageTokens), task,
                            page, channel, sums);
    }
    ForEachInTile<kRows>([&](int r, int64_t half) WEFT_INLINE_LAMBDA {
      Store(sums[r][half],
            partials + r * partial_floats + kPartialHeader + channel + half * kLanes);
    });
  }
}

template <typename Isa>
static void Attend(const PieceTask& task) {
  ForEachFloatTile<Isa>(task.query_count, [&](int first, auto rows) {
    constexpr int kRows = decltype(rows)::value;
    switch (task.head.format) {
      case CacheFormat::kF16:
        return AttendTile<Isa, CacheFormat::kF16, kRows>(task, first);
      case CacheFormat::kBF16:
        return AttendTile<Isa, CacheFormat::kBF16, kRows>(task, first);
      case CacheFormat::kInt8:
        return AttendTile<Isa, CacheFormat::kInt8, kRows>(task, first);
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
