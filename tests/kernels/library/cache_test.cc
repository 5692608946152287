// Attention over a cache, on a seeded sample of its options. Slots that hold no key hold NaN.
#include <deque>
#include <numeric>

#include "tests/kernels/library/place_test.h"

namespace weft::attn {
namespace {

constexpr int kBatch = 3;

struct Case {
  Case(const Place& place, int index, int longest, int head_size, int gap)
      : place(place), random(index), dtype(place.dtypes[index % place.dtypes.size()]), gap(gap) {
    in.head_size = head_size;
    in.kv_heads = 1 + random.Below(2);
    in.heads = in.kv_heads * (1 + random.Below(4));
    queries = random.Below(3) == 0 ? 1 + random.Below(40) : 1 + random.Below(2);
    in.queries.assign(kBatch, queries);
    fresh = random.Below(3) == 0 ? 0 : random.Below(2) == 0 ? queries : 1 + random.Below(20);
    page_size = random.Below(2) * 16 * (1 + random.Below(5));
    capacity = page_size > 0 ? (longest / page_size + 1) * page_size : longest;
    pairs = fresh > 0 ? random.Below(3) * head_size / 4 : 0;
    interleaved = random.Below(2) == 0;
    DrawScoring(random, capacity, in);

    // Each sequence has its own pages, or its own row, in any order.
    const int per_sequence = page_size > 0 ? capacity / page_size : 1;
    rows = kBatch * per_sequence + 2;
    table = random.Permutation(rows);
    table.resize(rows - 2);
    shuffled = page_size > 0 || random.Below(2) == 0;
    if (!shuffled) std::iota(table.begin(), table.end(), 0);
    padded = page_size == 0 && random.Below(2) == 0;
    const int room = capacity - std::max(fresh, queries);
    before = {room, random.Below(room), random.Below(2) * random.Below(20)};
    for (const int length : before) pads.push_back(padded ? random.Below(length + 1) : 0);

    for (int i = 0; i < capacity * pairs; ++i) {
      const double angle = random.Uniform(0, 6.3f);
      cos.push_back(RoundTo(dtype, std::cos(angle)));
      sin.push_back(RoundTo(dtype, std::sin(angle)));
    }
    k_cache.assign(token_size() * rows * (page_size > 0 ? page_size : capacity), NAN);
    v_cache = k_cache;
    for (int b = 0; b < kBatch; ++b) {
      for (int slot = pads[b]; slot < before[b]; ++slot) {
        std::ranges::copy(Normal(random, token_size(), dtype), &k_cache[Where(b, slot)]);
        std::ranges::copy(Normal(random, token_size(), dtype), &v_cache[Where(b, slot)]);
      }
    }
    q = Normal(random, size_t{kBatch} * queries * in.heads * head_size, dtype);
    k = Normal(random, kBatch * token_size() * fresh, dtype);
    v = Normal(random, k.size(), dtype);
  }

  size_t token_size() const { return static_cast<size_t>(in.kv_heads) * in.head_size; }
  size_t Where(int b, int slot) const {
    if (page_size == 0) return (table[b] * capacity + slot) * token_size();
    return (table[(b * capacity + slot) / page_size] * page_size + slot % page_size) * token_size();
  }

  void Rotate(double* heads, size_t count, size_t position) const {
    for (double* head = heads; head < heads + count * in.head_size; head += in.head_size) {
      for (size_t i = 0; i < pairs; ++i) {
        double& x = head[interleaved ? 2 * i : i];
        double& y = head[interleaved ? 2 * i + 1 : i + pairs];
        const double c = cos[position * pairs + i];
        const double s = sin[position * pairs + i];
        std::tie(x, y) = std::pair(RoundTo(dtype, x * c - y * s), RoundTo(dtype, y * c + x * s));
      }
    }
  }

  // Does to the caches what the call should, and gathers what attention should then see.
  void Advance() {
    const Scoring& s = in.scoring;
    const bool queries_advance = s.causal || s.window_left >= 0 || s.window_right >= 0;
    in.q = q;
    for (size_t b = 0; b < kBatch; ++b) {
      for (size_t i = 0; i < queries; ++i) {
        Rotate(&in.q[(b * queries + i) * in.heads * in.head_size], in.heads,
               before[b] + (queries_advance ? i : 0));
      }
      for (int i = 0; i < fresh; ++i) {
        const size_t to = Where(b, before[b] + i);
        std::copy_n(&k[(b * fresh + i) * token_size()], token_size(), &k_cache[to]);
        std::copy_n(&v[(b * fresh + i) * token_size()], token_size(), &v_cache[to]);
        Rotate(&k_cache[to], in.kv_heads, before[b] + i);
      }
      in.keys.push_back(before[b] + fresh - pads[b]);
      for (int slot = pads[b]; slot < before[b] + fresh; ++slot) {
        std::copy_n(&k_cache[Where(b, slot)], token_size(), std::back_inserter(in.k));
        std::copy_n(&v_cache[Where(b, slot)], token_size(), std::back_inserter(in.v));
      }
    }
  }

  // The array lives as long as the case.
  Array& Make(DType type, const std::vector<int64_t>& shape, const Values& values = {}) {
    Array& array = arrays.emplace_back(place, type, shape, type == dtype ? gap : 0);
    return values.empty() ? array : array.Write(values);
  }
  View Indices(const std::vector<int>& values, const std::vector<int64_t>& shape = {kBatch}) {
    return Make(DType::kI32, shape, {values.begin(), values.end()}).view();
  }
  Array& MakeCache(const Values& values) {
    return Make(dtype, {rows, page_size > 0 ? page_size : capacity, in.kv_heads, in.head_size},
                values);
  }
  Scoring MakeScoring() {
    Scoring scoring = in.scoring;
    if (in.slopes.empty()) return scoring;
    scoring.alibi_slopes = Make(DType::kF32, {kBatch, in.heads}, in.slopes).view();
    return scoring;
  }

  const Place& place;
  Random random;
  DType dtype;
  int gap;
  NaiveInput in;
  int queries, fresh, page_size, capacity, rows, pairs;
  bool interleaved, shuffled, padded;
  std::vector<int> table, before, pads;
  Values cos, sin, k_cache, v_cache, q, k, v;
  std::deque<Array> arrays;
};

class CacheTest : public PlaceTest {
 protected:
  static void Judge(const Case& c, const Values& out, const Values& lse) {
    SCOPED_TRACE(Describe(c.in, c.dtype));
    const NaiveResult exact = Naive(c.in, std::nullopt);
    const NaiveResult low = Naive(c.in, c.dtype);
    const double times = c.in.slopes.empty() ? 3 : 5;
    const auto slack = [&](const Values& x) { return std::max(1e-5, Slack(c.dtype, x)); };
    EXPECT_EQ(BreachOfErrorRule(out, exact.out, low.out, c.dtype, times, slack(exact.out)), "");
    EXPECT_EQ(BreachOfErrorRule(lse, exact.lse, low.lse, DType::kF32, times, slack(exact.lse)), "");
  }

  static int Mismatches(const Values& got, const Values& expected, double tolerance) {
    int count = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      const bool near = std::abs(got[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]));
      count += std::isnan(expected[i]) ? !std::isnan(got[i]) : !near;
    }
    return count;
  }

  static void Check(Case c, int splits) {
    const NaiveInput& in = c.in;
    const Array& k_cache = c.MakeCache(c.k_cache);
    const Array& v_cache = c.MakeCache(c.v_cache);
    const Array& out = c.Make(c.dtype, {kBatch, c.queries, in.heads, in.head_size});
    const Array& lse = c.Make(DType::kF32, {kBatch, in.heads, c.queries});
    CacheArgs args{.q = c.Make(c.dtype, {kBatch, c.queries, in.heads, in.head_size}, c.q).view(),
                   .k_cache = k_cache.view(),
                   .v_cache = v_cache.view(),
                   .cache_seqlens = c.Indices(c.before),
                   .scoring = c.MakeScoring(),
                   .num_splits = splits,
                   .out = out.view(),
                   .lse = lse.view()};
    if (c.fresh > 0) {
      args.k = c.Make(c.dtype, {kBatch, c.fresh, in.kv_heads, in.head_size}, c.k).view();
      args.v = c.Make(c.dtype, {kBatch, c.fresh, in.kv_heads, in.head_size}, c.v).view();
    }
    if (c.page_size > 0) args.block_table = c.Indices(c.table, {kBatch, c.capacity / c.page_size});
    if (c.page_size == 0 && c.shuffled) args.cache_batch_idx = c.Indices(c.table);
    if (c.padded) args.cache_leftpad = c.Indices(c.pads);
    if (c.pairs > 0) {
      const DType type = c.random.Below(2) == 0 ? c.dtype : DType::kF32;
      args.rotary = {c.Make(type, {c.capacity, c.pairs}, c.cos).view(),
                     c.Make(type, {c.capacity, c.pairs}, c.sin).view(), c.interleaved};
    }
    ASSERT_EQ(ForwardWithCache(args, c.place.device).message, "");
    c.Advance();
    EXPECT_EQ(Mismatches(k_cache.Read(), c.k_cache, 1e-3), 0);
    EXPECT_EQ(Mismatches(v_cache.Read(), c.v_cache, 0), 0);
    Judge(c, out.Read(), ByToken(lse.Read(), in.heads, c.queries));
  }
};

TEST_P(CacheTest, MeetsTheErrorRule) {
  Random random(1);
  for (int index = 0; index < 40; ++index) {
    SCOPED_TRACE(index);
    const int head_size = DrawHeadSize(random);
    const int gap = DrawGap(random);
    Check({GetParam(), index, 200 * Magnification(), head_size, gap}, random.Below(4));
  }
}

TEST_P(CacheTest, SplitsALongCache) {
  for (const int splits : {0, 128}) Check({GetParam(), 3, 2200 * Magnification(), 16, 0}, splits);
}

TEST_P(CacheTest, ReadsPagesForARaggedBatch) {
  for (int index = 100, checked = 0; checked < 6; ++index) {
    Case c(GetParam(), index, 200 * Magnification(), 32 << checked % 3, 0);
    if (c.page_size == 0 || c.pairs > 0) continue;
    ++checked;
    c.Advance();
    const NaiveInput& in = c.in;
    const int tokens = kBatch * c.queries;
    c.in.queries = {tokens - c.queries, 0, c.queries};
    const Array& out = c.Make(c.dtype, {tokens, in.heads, in.head_size});
    const Array& lse = c.Make(DType::kF32, {in.heads, tokens});
    std::vector<int> cu_keys = {0};
    std::partial_sum(in.keys.begin(), in.keys.end(), std::back_inserter(cu_keys));
    const ForwardArgs args{
        .inputs = {c.Make(c.dtype, {tokens, in.heads, in.head_size}, c.q).view(),
                   c.MakeCache(c.k_cache).view(), c.MakeCache(c.v_cache).view()},
        .ragged = Ragged{c.Indices({0, in.queries[0], in.queries[0], tokens}, {4}),
                         c.Indices(cu_keys, {4}), tokens, c.capacity},
        .block_table = c.Indices(c.table, {kBatch, c.capacity / c.page_size}),
        .scoring = c.MakeScoring(),
        .out = out.view(),
        .lse = lse.view()};
    ASSERT_EQ(Forward(args, GetParam().device).message, "");
    Judge(c, out.Read(), ByToken(lse.Read(), in.heads, tokens));
  }
}

WEFT_TEST_IN_PLACES(CacheTest);

}  // namespace
}  // namespace weft::attn
