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
#include "kernels/cpu/simd/strips.h"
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

// Calls use(first, end, keys, prefetch) for each run of the channels [from, to) that shares its
// scales. keys(channel, half) reads kTileColumns keys from `first_key` on, and prefetch(channel)
// fetches as much of the piece's values.
template <typename Isa, CacheFormat kFormat, typename Use>
WEFT_INLINE void ReadKeys(const PieceTask& task, int first_key, int from, int to, Use use) {
  constexpr int kPages = kTileColumns > kPageTokens ? 2 : 1;
  const HeadLayout head = task.head;
  const std::byte* const* first_page = task.keys + first_key / kPageTokens;
  const std::byte* const pages[2] = {first_page[0], first_page[kPages - 1]};
  const int first_token = kTileColumns < kPageTokens ? first_key % kPageTokens : 0;
  const int tokens[2] = {first_token, first_token + kLanes % kPageTokens};
  const int block = kFormat == CacheFormat::kInt8 ? kCacheBlock : head.size;
  const int first_step = first_key / kTileColumns * head.size;
  for (int first = from; first < to; first += block) {
    float scales[kPages][kPageTokens] = {};
    for (int i = 0; i < kPages; ++i)
      LoadScales<Isa, kFormat>(pages[i], head.size, first, scales[i]);
    use(
        first, Lesser(first + block, to),
        [&](int64_t channel, int half) WEFT_INLINE_LAMBDA {
          return LoadCached<Isa, kFormat>(pages[half], channel * kPageTokens + tokens[half],
                                          Load(scales[half % kPages] + tokens[half]));
        },
        [&](int64_t channel) WEFT_INLINE_LAMBDA {
          PrefetchPiece<kFormat>(task.pages, head.values_offset, first_step + channel);
        });
  }
}

// Calls use(first, end, values, prefetch) for each page's share of the keys [from, to).
// values(key, half) reads kTileColumns channels, and prefetch(key) fetches as much of the next
// piece's keys. Past a head's last channel, it reads other bytes into lanes that Finish() drops.
template <typename Isa, CacheFormat kFormat, typename Use>
WEFT_INLINE void ReadValues(const PieceTask& task, int64_t channel, int from, int to, Use use) {
  const int64_t size = task.head.size;
  const int64_t first_step = channel / kTileColumns * kPieceKeys;
  for (int start = from & -kPageTokens; start < to; start += kPageTokens) {
    const std::byte* values = task.pages[start / kPageTokens] + task.head.values_offset;
    float scales[kPageTokens] = {};
    LoadScales<Isa, kFormat>(values, size, channel, scales);
    use(
        Greater(from, start), Lesser(to, start + kPageTokens),
        [&](int64_t key, int64_t half) WEFT_INLINE_LAMBDA {
          const int64_t token = key - start;
          const Floats scale = kFormat == CacheFormat::kInt8 ? Splat(scales[token]) : Floats{};
          return LoadCached<Isa, kFormat>(values, token * size + channel + half * kLanes, scale);
        },
        [&](int64_t key)
            WEFT_INLINE_LAMBDA { PrefetchPiece<kFormat>(task.next_pages, 0, first_step + key); });
  }
}

// The keys that any of some queries sees, counted from the piece's start; and those that are scored
// for them, which are whole tiles.
struct SeenKeys {
  int first;
  int end;
  int first_scored;
  int end_scored;
};

WEFT_INLINE SeenKeys KeysSeenBy(const PieceTask& task, int first_query, int queries) {
  const int first = Greater(task.queries[first_query].first_key - task.first_key, 0);
  const int end =
      Lesser(task.queries[first_query + queries - 1].end_key - task.first_key, kPieceKeys);
  if (first >= end) return {};
  return {first, end, first & -kTileColumns, (end + kTileColumns - 1) & -kTileColumns};
}

template <typename Isa>
WEFT_INLINE void Weigh(const PieceTask& task, int64_t query, const SeenKeys& keys, float* scores) {
  if (task.softcap != 0) CapScores<Isa>(scores, keys.first_scored, keys.end_scored, task.softcap);
  Softmax<Isa>(
      scores, keys.first_scored, keys.end_scored, task.queries[query].first_key - task.first_key,
      task.queries[query].end_key - task.first_key, task.partials + query * task.partial_floats);
}

// One tile of queries, straight from the cache.
template <typename Isa, CacheFormat kFormat, int kRows>
[[gnu::noinline]] static void AttendTile(const PieceTask& task, int first_query) {
  const SeenKeys keys = KeysSeenBy(task, first_query, kRows);
  alignas(Floats) float scores[kRows][kPieceKeys];
  const float* queries[kRows];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) queries[r] = task.queries[first_query + r].values;
  for (int key = keys.first_scored; key < keys.end_scored; key += kTileColumns) {
    Floats sums[kRows][2] = {};
    ReadKeys<Isa, kFormat>(task, key, 0, task.head.size,
                           [&](int first, int end, auto read, auto prefetch) WEFT_INLINE_LAMBDA {
                             MultiplyAdd<Isa>(queries, first, end, sums, read, prefetch);
                           });
    ForEachInTile<kRows>([&](int r, int64_t half) WEFT_INLINE_LAMBDA {
      Store(sums[r][half], &scores[r][key + half * kLanes]);
    });
  }

  for (int r = 0; r < kRows; ++r) Weigh<Isa>(task, first_query + r, keys, scores[r]);

  const int64_t stride = task.partial_floats;
  float* out = task.partials + first_query * stride + kPartialHeader;
  for (int channel = 0; channel < task.head.value_size; channel += kTileColumns) {
    Floats sums[kRows][2] = {};
    ReadValues<Isa, kFormat>(task, channel, keys.first, keys.end,
                             [&](int first, int end, auto read, auto prefetch) WEFT_INLINE_LAMBDA {
                               MultiplyAdd<Isa>(scores, first, end, sums, read, prefetch);
                             });
    ForEachInTile<kRows>([&](int r, int64_t half) WEFT_INLINE_LAMBDA {
      Store(sums[r][half], out + r * stride + channel + half * kLanes);
    });
  }
}

// Many queries, from widened strips of keys and then of values.
template <typename Isa, CacheFormat kFormat>
[[gnu::noinline]] static void AttendInStrips(const PieceTask& task) {
  static_assert(kStripDepth >= kPieceKeys && kStripDepth % kCacheBlock == 0);
  const int queries = task.query_count;
  const SeenKeys keys = KeysSeenBy(task, 0, queries);
  alignas(Floats) float scores[kMostPieceQueries][kPieceKeys];
  Strip strip;
  const auto widen_from = [&](int start) {
    return [&strip, start](int first, int end, auto read, auto prefetch) WEFT_INLINE_LAMBDA {
      for (int k = first; k < end; ++k) {
        prefetch(k);
        strip[k - start][0] = read(k, 0);
        strip[k - start][1] = read(k, 1);
      }
    };
  };
  for (int key = keys.first_scored; key < keys.end_scored; key += kTileColumns) {
    for (int from = 0; from < task.head.size; from += kStripDepth) {
      const int to = Lesser(from + kStripDepth, task.head.size);
      ReadKeys<Isa, kFormat>(task, key, from, to, widen_from(from));
      AddStripToRows<Isa>(
          queries, [&](int query) { return task.queries[query].values + from; }, strip, to - from,
          {&scores[0][key], kPieceKeys, from == 0}, [] {});
    }
  }

  for (int query = 0; query < queries; ++query) Weigh<Isa>(task, query, keys, scores[query]);

  const int64_t stride = task.partial_floats;
  for (int channel = 0; channel < task.head.value_size; channel += kTileColumns) {
    ReadValues<Isa, kFormat>(task, channel, keys.first, keys.end, widen_from(0));
    ForEachFloatTile<Isa>(queries, [&](int first, auto count) {
      const SeenKeys own = KeysSeenBy(task, first, count());
      const float* weights[count()];
      for (int r = 0; r < count(); ++r) weights[r] = scores[first + r];
      AddStrip<Isa>(weights, strip, own.first, own.end,
                    {task.partials + first * stride + kPartialHeader + channel, stride, true});
    });
  }
}

template <typename Isa, CacheFormat kFormat>
WEFT_INLINE void AttendInFormat(const PieceTask& task) {
  if (task.query_count >= kLeastStripRows<Isa>) return AttendInStrips<Isa, kFormat>(task);
  ForEachFloatTile<Isa>(task.query_count, [&](int first, auto rows) {
    AttendTile<Isa, kFormat, rows()>(task, first);
  });
}

template <typename Isa>
static void Attend(const PieceTask& task) {
  switch (task.head.format) {
    case CacheFormat::kF16:
      return AttendInFormat<Isa, CacheFormat::kF16>(task);
    case CacheFormat::kBF16:
      return AttendInFormat<Isa, CacheFormat::kBF16>(task);
    case CacheFormat::kInt8:
      return AttendInFormat<Isa, CacheFormat::kInt8>(task);
  }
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
