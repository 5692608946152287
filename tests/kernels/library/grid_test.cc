// Forward and backward, over a seeded sample of layouts, sizes and options.
#include <numeric>

#include "tests/kernels/library/place_test.h"

namespace weft::attn {
namespace {

enum class Packing { kApart, kKv, kQkv };

struct Case {
  NaiveInput in;
  DType dtype;
  Packing packing = Packing::kApart;
  bool ragged = false;
  int gap = 0;
  uint64_t seed = 0;
  int spare = 0;  // Tokens after the last sequence of a ragged batch.

  void DrawValues(Random& random) {
    in.max_queries = std::ranges::max(in.queries);
    in.max_keys = std::ranges::max(in.keys);
    const size_t queries = std::reduce(in.queries.begin(), in.queries.end(), spare);
    const size_t keys = std::reduce(in.keys.begin(), in.keys.end(), spare);
    in.q =
        Normal(random, queries * in.heads * in.head_size, dtype, in.scoring.softcap > 0 ? 50 : 1);
    in.k = Normal(random, keys * in.kv_heads * in.head_size, dtype);
    in.v = Normal(random, in.k.size(), dtype);
    in.dout = Normal(random, in.q.size(), dtype);
  }
};

// Queries, keys and values, or their gradients, as a case packs them.
class PackedArrays {
 public:
  PackedArrays(const Place& place, const Case& c) : first_packed_(2 - static_cast<int>(c.packing)) {
    for (int i = 0; i <= first_packed_; ++i) {
      const NaiveInput& in = c.in;
      const int64_t heads = i == 0 ? in.heads : in.kv_heads;
      token_size_[i] = heads * in.head_size;
      const auto tokens = static_cast<int64_t>((i == 0 ? in.q : in.k).size() / token_size_[i]);
      const auto batch = static_cast<int64_t>(in.queries.size());
      std::vector<int64_t> shape = {batch, tokens / batch, heads, in.head_size};
      if (c.ragged) shape = {tokens, heads, in.head_size};
      if (Parts(i) > 1) shape.insert(shape.end() - 2, Parts(i));
      arrays_[i] = Array(place, c.dtype, shape, c.gap);
    }
  }

  Qkv views() const {
    if (first_packed_ == 0) return {.qkv = arrays_[0].view()};
    if (first_packed_ == 1) return {.q = arrays_[0].view(), .kv = arrays_[1].view()};
    return {arrays_[0].view(), arrays_[1].view(), arrays_[2].view()};
  }

  void Write(const std::array<Values, 3>& parts) {
    for (int i = 0; i <= first_packed_; ++i) {
      Values values;
      for (size_t start = 0; start < parts[i].size(); start += token_size_[i]) {
        for (int part = i; part < i + Parts(i); ++part) {
          values.insert(values.end(), &parts[part][start], &parts[part][start] + token_size_[i]);
        }
      }
      arrays_[i].Write(values);
    }
  }

  std::array<Values, 3> Read() const {
    std::array<Values, 3> parts;
    for (int i = 0; i <= first_packed_; ++i) {
      const Values values = arrays_[i].Read();
      for (size_t j = 0; j < values.size(); ++j) {
        parts[i + j / token_size_[i] % Parts(i)].push_back(values[j]);
      }
    }
    return parts;
  }

 private:
  int Parts(int i) const { return i == first_packed_ ? 3 - i : 1; }

  int first_packed_;
  Array arrays_[3];
  size_t token_size_[3] = {};
};

Array Boundaries(const Place& place, const std::vector<int>& lengths) {
  std::vector<int> sums = {0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(sums));
  return Integers(place, sums);
}

class GridTest : public PlaceTest {
 protected:
  static NaiveResult Compute(const Case& c, const Place& place = GetParam()) {
    const NaiveInput& in = c.in;
    const auto batch = static_cast<int64_t>(in.queries.size());
    const int64_t tokens = in.q.size() / in.heads / in.head_size / (c.ragged ? 1 : batch);
    const auto batched = [&](std::vector<int64_t> shape) {
      if (!c.ragged) shape.insert(shape.begin(), batch);
      return shape;
    };
    PackedArrays inputs(place, c);
    inputs.Write({in.q, in.k, in.v});
    const PackedArrays gradients(place, c);
    const Array out(place, c.dtype, batched({tokens, in.heads, in.head_size}), c.gap);
    Array dout(place, c.dtype, batched({tokens, in.heads, in.head_size}));
    const Array lse(place, DType::kF32, batched({in.heads, tokens}), c.gap);
    const Array weights(place, c.dtype, {batch, in.heads, in.max_queries, in.max_keys}, c.gap);
    const Array cu_queries = Boundaries(place, in.queries);
    const Array cu_keys = Boundaries(place, in.keys);
    Array slopes(place, DType::kF32, {batch, in.heads});

    ForwardArgs args{.inputs = inputs.views(),
                     .scoring = in.scoring,
                     .dropout = {in.dropout_p, c.seed},
                     .out = out.view(),
                     .lse = lse.view(),
                     .probabilities = weights.view()};
    if (c.ragged) args.ragged = {cu_queries.view(), cu_keys.view(), in.max_queries, in.max_keys};
    if (!in.slopes.empty()) args.scoring.alibi_slopes = slopes.Write(in.slopes).view();
    EXPECT_EQ(Forward(args, place.device).message, "");
    EXPECT_EQ(Backward({args.inputs, args.ragged, args.scoring, args.dropout, args.out, args.lse,
                        dout.Write(in.dout).view(), gradients.views()},
                       place.device)
                  .message,
              "");
    const auto [dq, dk, dv] = gradients.Read();
    return {out.Read(), dq, dk, dv, ByToken(lse.Read(), in.heads, tokens), weights.Read()};
  }

  static void Check(Case c) {
    SCOPED_TRACE(Describe(c.in, c.dtype));
    const NaiveResult got = Compute(c);
    if (c.in.dropout_p > 0) c.in.signs = got.probabilities;
    const NaiveResult exact = Naive(c.in, std::nullopt);
    const NaiveResult low = Naive(c.in, c.dtype);
    const auto breach = [&](Values NaiveResult::* part, DType dtype, double times) {
      return BreachOfErrorRule(got.*part, exact.*part, low.*part, dtype, times,
                               Slack(dtype, exact.*part));
    };
    const double gradient_times = c.packing == Packing::kQkv ? 2 : 3;
    EXPECT_EQ(breach(&NaiveResult::out, c.dtype, 2), "");
    EXPECT_EQ(breach(&NaiveResult::lse, DType::kF32, 2), "");
    EXPECT_EQ(breach(&NaiveResult::probabilities, c.dtype, 2), "");
    EXPECT_EQ(breach(&NaiveResult::dq, c.dtype, gradient_times), "");
    EXPECT_EQ(breach(&NaiveResult::dk, c.dtype, gradient_times), "");
    EXPECT_EQ(breach(&NaiveResult::dv, c.dtype, gradient_times), "");
  }

  static Case Draw(int index) {
    Random random(index);
    Case c{.dtype = GetParam().dtypes[index % GetParam().dtypes.size()],
           .packing = static_cast<Packing>(random.Below(3)),
           .ragged = random.Below(2) == 0,
           .gap = DrawGap(random),
           .seed = random.Bits()};
    NaiveInput& in = c.in;
    in.head_size = std::max(DrawHeadSize(random), 8);
    in.kv_heads = 1 + random.Below(2);
    in.heads = in.kv_heads * (c.packing == Packing::kQkv ? 1 : 1 + random.Below(3));
    const int longest = (in.head_size > 128 ? 100 : 200) * Magnification();
    in.queries = {random.Below(5) == 0 ? 1 + random.Below(8) : 20 + random.Below(longest)};
    in.keys = {20 + random.Below(longest)};
    for (int more = c.ragged ? 4 : random.Below(2); more > 0; --more) {
      // Most sequences of a ragged batch are far shorter than the first, and some are empty.
      const auto another = [&](int first) {
        return c.ragged ? random.Below(first + 1) >> 2 * random.Below(5) : first;
      };
      in.queries.push_back(another(in.queries[0]));
      in.keys.push_back(another(in.keys[0]));
    }
    if (c.packing == Packing::kQkv) in.queries = in.keys;
    c.spare = c.ragged ? random.Below(2) * 3 : 0;
    DrawScoring(random, in.keys[0], in);
    in.dropout_p = random.Below(3) == 0 ? 0.17f : 0;
    c.DrawValues(random);
    return c;
  }

  static Case Plain(std::vector<int> queries, std::vector<int> keys, int heads, int head_size,
                    const Scoring& scoring = {}, DType dtype = GetParam().dtypes.back()) {
    Case c{.in = {heads, 1, head_size, std::move(queries), std::move(keys), scoring},
           .dtype = dtype};
    c.ragged = c.in.queries.size() > 1;
    Random random(1);
    c.DrawValues(random);
    return c;
  }
};

TEST_P(GridTest, MeetsTheErrorRule) {
  for (int index = 0; index < 48; ++index) Check(Draw(index));
}

TEST_P(GridTest, GivesZerosWithoutKeysOrQueries) {
  Check(Plain({5}, {0}, 2, 16));
  Check(Plain({0}, {5}, 2, 16));
  Check(Plain({0, 0}, {0, 0}, 2, 16));
  Check(Plain({70, 0, 3}, {0, 70, 0}, 2, 16, {.causal = true}));
}

// FlashAttention takes a bound of Sk or more for none, and none on the right for Sk.
TEST_P(GridTest, KeepsWideWindowsExactWithMoreQueriesThanKeys) {
  Check(Plain({150}, {20}, 2, 16, {.window_left = 5, .window_right = 30}));
  Check(Plain({150}, {20}, 2, 16, {.window_left = 5}));
  Check(Plain({150}, {20}, 2, 16, {.window_left = INT64_MAX, .window_right = INT64_MAX}));
}

TEST_P(GridTest, TakesAnyScale) {
  Check(Plain({40}, {90}, 2, 16, {.softmax_scale = 0, .causal = true}));
  Check(Plain({40}, {90}, 2, 16, {.softmax_scale = -30, .causal = true}, DType::kF16));
  Check(Plain({40}, {90}, 2, 16, {.softmax_scale = 0.005f, .softcap = 1e4}));
}

TEST_P(GridTest, GivesNoGradientToTheScoreOfALoneKeyUnderDropout) {
  Case c = Plain({20}, {1}, 2, 16, {}, DType::kBF16);
  c.in.dropout_p = 0.17f;
  Check(c);
}

TEST_P(GridTest, PassesNanOn) {
  Case c = Plain({20}, {20}, 1, 16);
  c.in.q[0] = NAN;
  const NaiveResult got = Compute(c);
  EXPECT_TRUE(std::isnan(got.out[0]) && std::isnan(got.dq[0]) && std::isnan(got.dv[0]));
  EXPECT_FALSE(std::isnan(got.out[16]));
}

// With one key/value head, more threads also cut the backward pass differently.
TEST_P(GridTest, RepeatsItsBitsOnAnyNumberOfThreads) {
  Case c = Plain({300, 40}, {310, 50}, 3, 24, {.causal = true, .window_left = 270});
  c.in.dropout_p = 0.1f;
  const auto on = [&](int threads) {
    Place place = GetParam();
    if (auto* cpu = std::get_if<Cpu>(&place.device)) cpu->threads = threads;
    return Compute(c, place);
  };
  const NaiveResult first = on(1);
  const NaiveResult again = on(5);
  EXPECT_TRUE(again.out == first.out && again.lse == first.lse);
  EXPECT_TRUE(again.dq == first.dq && again.dk == first.dk && again.dv == first.dv);
}

TEST_P(GridTest, DropsIndependentlyAndAlikeOnEveryDevice) {
  constexpr int kTokens = 100;
  Case c = Plain({kTokens, kTokens}, {kTokens, kTokens}, 2, 8);
  c.in.dropout_p = 0.25f;
  const auto mask = [&](uint64_t seed, const Place& place) {
    c.seed = seed;
    std::vector<bool> dropped;
    for (const double x : Compute(c, place).probabilities) dropped.push_back(std::signbit(x));
    return dropped;
  };
  const std::vector<bool> dropped = mask(1, GetParam());
  EXPECT_TRUE(dropped == mask(1, CpuPlace("portable", 1)));
  const auto share_of_both = [&](const std::vector<bool>& other, size_t apart) {
    double both = 0;
    for (size_t i = 0; i < dropped.size(); ++i) {
      both += dropped[i] && other[(i + apart) % other.size()];
    }
    return both / static_cast<double>(dropped.size());
  };
  EXPECT_NEAR(share_of_both(dropped, 0), 0.25, 0.01);
  // The next key, query, head and sequence, and the next seed.
  for (const int apart : {1, kTokens, kTokens * kTokens, 2 * kTokens * kTokens}) {
    EXPECT_NEAR(share_of_both(dropped, apart), 0.25 * 0.25, 0.01) << apart;
  }
  EXPECT_NEAR(share_of_both(mask(2, GetParam()), 0), 0.25 * 0.25, 0.01);
}

WEFT_TEST_IN_PLACES(GridTest);

}  // namespace
}  // namespace weft::attn
