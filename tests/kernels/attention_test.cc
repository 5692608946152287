#include <algorithm>
#include <functional>
#include <map>

#include "tests/kernels/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft {
namespace {

// Spans at least three pieces of keys on every back end.
constexpr int kLongContext = 1100;
// The standard deviation of the scores: enough that a few keys decide each output.
constexpr double kScoreSpread = 3;

// For each step, how many new tokens each sequence brings.
using Schedule = std::vector<std::vector<int>>;

struct Problem {
  AttentionShape shape;
  AttentionOptions options;
  RotaryTable rotary;
  DType cache_dtype = DType::kF16;
  reference::AttentionExtras extras;
  std::vector<HostMatrix> sequences;  // Their rows of qkv.

  int out_columns() const { return shape.query_heads * shape.head_size; }
  int qkv_columns() const { return (shape.query_heads + 2 * shape.kv_heads) * shape.head_size; }
};

// Runs a problem's sequences through one cache, whose pages are shuffled and start full of NaN.
class Runner {
 public:
  Runner(Backend& backend, const Problem& problem, uint64_t seed)
      : backend_(backend), problem_(problem), rotary_(backend.Load(problem.rotary)) {
    AttentionOptions options = problem.options;
    if (problem.extras.query_norm != nullptr) {
      options.query_norm = (query_norm_ = backend.Load(*problem.extras.query_norm)).get();
      options.key_norm = (key_norm_ = backend.Load(*problem.extras.key_norm)).get();
    }
    int pages = 0;
    for (const HostMatrix& qkv : problem.sequences) pages += CeilDiv(qkv.rows, kPageTokens);
    const std::vector<int32_t> ids = Random(seed).Permutation(pages);
    auto next = ids.begin();
    for (const HostMatrix& qkv : problem.sequences) {
      page_tables_.emplace_back(next, next + CeilDiv(qkv.rows, kPageTokens));
      next += std::ssize(page_tables_.back());
    }

    const AttentionShape& shape = problem.shape;
    const int tokens = pages * kPageTokens;
    cache_ = backend.CreateKvCache({2, pages, shape.kv_heads, shape.head_size, problem.cache_dtype,
                                    problem.extras.int8_cache});
    qkv_ = backend.Allocate(backend.activation_dtype(), tokens, problem.qkv_columns());
    out_ = backend.Allocate(backend.activation_dtype(), tokens, problem.out_columns());
    pipeline_ = backend.CreatePipeline(
        {{tokens, pages, tokens}, {shape}, 64, {options.window}}, [=, this](Step& step) {
          step.Attention(options, *rotary_, *cache_, qkv_->tensor().Rows(0, step.tokens()),
                         out_->tensor().Rows(0, step.tokens()));
        });

    Batch batch;
    for (const int32_t page : ids) {
      AddSequence(batch, std::vector<int32_t>(kPageTokens), 0, {&page, 1});
    }
    Attend(batch, std::vector(static_cast<size_t>(tokens) * problem.qkv_columns(), kNan));
  }

  // From now on `sequence` starts after `tokens` that are in the first sequence's pages.
  void Share(int sequence, int tokens) {
    std::copy_n(page_tables_[0].begin(), tokens / kPageTokens, page_tables_[sequence].begin());
    shared_[sequence] = tokens;
  }

  // Gives each sequence's outputs.
  std::vector<HostMatrix> Run(const Schedule& schedule) {
    std::vector<HostMatrix> results(page_tables_.size(), HostMatrix(0, problem_.out_columns()));
    for (const std::vector<int>& counts : schedule) {
      Batch batch;
      std::vector<float> qkv;
      for (size_t s = 0; s < counts.size(); ++s) {
        if (counts[s] == 0) continue;
        const int done = shared_[s] + results[s].rows;
        AddSequence(batch, std::vector<int32_t>(counts[s]), done,
                    std::span(page_tables_[s]).first(CeilDiv(done + counts[s], kPageTokens)));
        const HostMatrix rows = RowsOf(problem_.sequences[s], done, counts[s]);
        qkv.insert(qkv.end(), rows.values.begin(), rows.values.end());
      }
      const HostMatrix out = Attend(batch, qkv);
      auto next = out.values.begin();
      for (size_t s = 0; s < counts.size(); ++s) {
        const int values = counts[s] * out.columns;
        results[s].values.insert(results[s].values.end(), next, next + values);
        results[s].rows += counts[s];
        next += values;
      }
    }
    return results;
  }

 private:
  HostMatrix Attend(const Batch& batch, const std::vector<float>& qkv) {
    const auto tokens = static_cast<int>(batch.tokens.size());
    backend_.Upload(qkv, qkv_->tensor().Rows(0, tokens));
    RunBatch(*pipeline_, batch);
    return ToHost(backend_, out_->tensor().Rows(0, tokens));
  }

  Backend& backend_;
  const Problem& problem_;
  std::unique_ptr<Rotary> rotary_;
  std::unique_ptr<NormLayer> query_norm_;
  std::unique_ptr<NormLayer> key_norm_;
  std::vector<std::vector<int32_t>> page_tables_;
  std::map<size_t, int> shared_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<Buffer> qkv_;
  std::unique_ptr<Buffer> out_;
  std::unique_ptr<Pipeline> pipeline_;
};

class AttentionTest : public DeviceTest {
 protected:
  // Its sequences are as long as `schedule` needs.
  Problem MakeProblem(const AttentionShape& shape, const Schedule& schedule,
                      RotaryStyle style = RotaryStyle::kHalves, int pairs = 0) {
    std::vector<int> lengths(schedule[0].size());
    for (const std::vector<int>& counts : schedule) {
      std::ranges::transform(lengths, counts, lengths.begin(), std::plus());
    }
    const DType activations = GetParam().activations;
    // A product of two values in [-1, 1] has a standard deviation of 1/3.
    const auto scale = static_cast<float>(3 * kScoreSpread / std::sqrt(shape.head_size));
    Problem problem{shape,
                    {.layer = 1, .scale = scale},
                    MakeRotaryTable(style, pairs > 0 ? pairs : shape.head_size / 2,
                                    RoundUp(std::ranges::max(lengths), kPageTokens)),
                    activations == DType::kF32 ? DType::kF16 : activations};
    for (const int length : lengths) {
      problem.sequences.push_back(random_.Values(length, problem.qkv_columns(), activations));
    }
    return problem;
  }

  // `tolerance` is a function of the expected value.
  void ExpectWithin(const Problem& problem, const Schedule& schedule,
                    const std::function<double(double)>& tolerance) {
    const std::vector<HostMatrix> actual = Runner(backend(), problem, random_.Bits()).Run(schedule);
    for (size_t s = 0; s < actual.size(); ++s) {
      const HostMatrix expected =
          reference::Attention(problem.shape, problem.options, problem.rotary, problem.cache_dtype,
                               problem.sequences[s], 0, problem.extras);
      EXPECT_TRUE(
          Near(actual[s], expected, [&](int i, int c) { return tolerance(expected[i][c]); }))
          << "sequence " << s;
    }
  }

  // Rounding a rotated query or key to 16 bits gives independent errors, which move a score by
  // under kScoreSpread roundoffs each. Values lie in [-1, 1], so an output moves by no more than
  // the scores do, and by a rounding each of the weights and of itself.
  void ExpectNearReference(const Problem& problem, const Schedule& schedule) {
    // A rounding that tips an int8 code moves it by about as much as one to bf16 does.
    const double roundoff =
        Roundoff(problem.extras.int8_cache ? DType::kBF16 : problem.cache_dtype);
    ExpectWithin(problem, schedule, [&](double) { return (2 * kScoreSpread + 2) * roundoff; });
  }

  void ExpectInvariant(int window, const reference::AttentionExtras& extras = {}) {
    const Schedule alone = {{kLongContext, 0}, {0, 90}};
    Problem problem = MakeProblem({3, 1, 64}, alone);
    problem.options.window = window;
    problem.extras = extras;
    const std::vector<HostMatrix> expected = Runner(*OpenAnother(1), problem, 1).Run(alone);

    // Single tokens and short chunks at the edges of pieces, and long chunks across them.
    const Schedule mixed = {{1, 7},   {254, 1}, {1, 1}, {1, 0},  {253, 33}, {3, 1}, {1, 0},
                            {509, 1}, {1, 40},  {1, 1}, {70, 2}, {4, 2},    {1, 1}};
    const std::vector<HostMatrix> actual = Runner(*OpenAnother(3), problem, 2).Run(mixed);
    for (const int s : {0, 1}) EXPECT_TRUE(SameBits(actual[s], expected[s])) << "sequence " << s;
  }

  // Leaves a head about as large as it was.
  NormWeights HeadNorm(int head_size) {
    return {NormKind::kRms, 1e-2, random_.Floats(head_size, 0.3, 0.8)};
  }

  // Whole prompts, chunks and single tokens together, on and off page boundaries.
  const Schedule ragged_ = {{37, 1, 16, 0}, {1, 1, 17, 15}, {1, 0, 3, 1}, {1, 1, 1, 1}};
  Random random_{3};
};

TEST_P(AttentionTest, HeadSizes) {
  for (const int head_size : {64, 80, 96, 128, 256}) {
    SCOPED_TRACE(head_size);
    const AttentionShape shape{2, 1, head_size};
    ASSERT_EQ(backend().Refuses(shape), std::nullopt);
    ExpectNearReference(MakeProblem(shape, ragged_), ragged_);
  }
}

TEST_P(AttentionTest, UnusualHeadSizesAreRightOrRefused) {
  for (const AttentionShape& shape : {AttentionShape{2, 2, 6}, {50, 1, 16}, {2, 1, 100}}) {
    SCOPED_TRACE(shape.head_size);
    if (backend().Refuses(shape)) {
      EXPECT_NE(GetParam().kind, DeviceKind::kCpu);
    } else {
      ExpectNearReference(MakeProblem(shape, ragged_), ragged_);
    }
  }
}

TEST_P(AttentionTest, GroupsOfQueryHeads) {
  for (const AttentionShape& shape :
       {AttentionShape{3, 3, 64}, {9, 3, 64}, {8, 2, 64}, {8, 1, 64}, {20, 1, 64}}) {
    SCOPED_TRACE(shape.query_heads / shape.kv_heads);
    ExpectNearReference(MakeProblem(shape, ragged_), ragged_);
  }
}

TEST_P(AttentionTest, RotaryStyles) {
  for (const RotaryStyle style : {RotaryStyle::kHalves, RotaryStyle::kInterleaved}) {
    for (const int pairs : {32, 16, 10}) {
      SCOPED_TRACE(testing::Message() << "style " << static_cast<int>(style) << ", " << pairs);
      ExpectNearReference(MakeProblem({2, 2, 64}, ragged_, style, pairs), ragged_);
    }
  }
}

TEST_P(AttentionTest, Windows) {
  for (const int window : {1, 5, 16, 33}) {
    SCOPED_TRACE(window);
    Problem problem = MakeProblem({2, 1, 64}, ragged_);
    problem.options.window = window;
    ExpectNearReference(problem, ragged_);
  }
}

TEST_P(AttentionTest, CacheOfBF16) {
  if (GetParam().activations == DType::kF16) GTEST_SKIP() << "a GPU's cache is of its own type";
  Problem problem = MakeProblem({2, 1, 64}, ragged_);
  problem.cache_dtype = DType::kBF16;
  ExpectNearReference(problem, ragged_);
}

TEST_P(AttentionTest, LongContext) {
  const Schedule schedule = {{kLongContext - 2, 3}, {1, 1}, {1, 20}};
  ExpectNearReference(MakeProblem({1, 1, 64}, schedule), schedule);
}

// With no query, every visible key weighs the same, and one-hot values then count them. A key that
// is dropped or seen twice shows, however long the context.
TEST_P(AttentionTest, SeesEachKeyOnce) {
  const Schedule schedule = {{511}, {1}, {1}, {kLongContext - 514}, {1}};
  for (const int window : {0, 300}) {
    SCOPED_TRACE(window);
    Problem problem = MakeProblem({1, 1, 64}, schedule);
    problem.options.window = window;
    HostMatrix& qkv = problem.sequences[0];
    std::ranges::fill(qkv.values, 0.0f);
    for (int position = 0; position < qkv.rows; ++position) qkv[position][128 + position % 61] = 1;
    ExpectWithin(problem, schedule,
                 [](double share) { return (Roundoff(GetParam().activations) + 0x1p-20) * share; });
  }
}

// Scores in the thousands overflow exp unless the largest is taken off, in every piece.
TEST_P(AttentionTest, HugeScoresPickOneValue) {
  const Schedule schedule = {{599}, {1}};
  Problem problem = MakeProblem({1, 1, 64}, schedule, RotaryStyle::kHalves, 8);
  HostMatrix& qkv = problem.sequences[0];
  for (int position = 0; position < qkv.rows; ++position) {
    qkv[position][63] = 100;
    qkv[position][127] = position == 0 ? -50 : position == 300 ? 100 : -100;
  }
  ExpectWithin(problem, schedule, [&](double) { return Roundoff(problem.cache_dtype); });
}

TEST_P(AttentionTest, ASequenceOfNansHarmsNoOther) {
  Problem problem = MakeProblem({2, 1, 64}, ragged_);
  const std::vector<HostMatrix> clean = Runner(backend(), problem, 1).Run(ragged_);
  std::ranges::fill(problem.sequences[2].values, kNan);
  const std::vector<HostMatrix> beside_nans = Runner(backend(), problem, 1).Run(ragged_);
  for (const int s : {0, 1, 3}) EXPECT_TRUE(SameBits(beside_nans[s], clean[s]));
}

TEST_P(AttentionTest, ABrokenTokenHarmsNoEarlierOne) {
  constexpr int kLast = 20;
  const Schedule schedule = {{kLast + 1}};
  for (const bool int8 : {false, true}) {
    Problem problem = MakeProblem({2, 1, 64}, schedule);
    problem.extras.int8_cache = int8;
    const HostMatrix clean = RowsOf(Runner(backend(), problem, 1).Run(schedule)[0], 0, kLast);
    for (const float broken : {kNan, kInfinity, -kInfinity}) {
      std::ranges::fill(problem.sequences[0][kLast], broken);
      const HostMatrix out = Runner(backend(), problem, 1).Run(schedule)[0];
      EXPECT_TRUE(SameBits(RowsOf(out, 0, kLast), clean)) << broken << ", int8 " << int8;
    }
  }
}

// A query is seen by its own row, and a key or a value by the later rows of its window too.
TEST_P(AttentionTest, AChannelThatIsNotFiniteSpoilsExactlyTheRowsThatSeeIt) {
  constexpr int kBroken = 250;  // Its window crosses into another piece.
  constexpr int kWindow = 20;
  const Schedule schedule = {{kBroken + 8}, {1}, {kWindow - 9}, {1}, {3}};
  for (const bool int8 : {false, true}) {
    // Each of three heads has one fault, and the fourth has none.
    Problem problem = MakeProblem({4, 4, 64}, schedule);
    problem.options.window = kWindow;
    problem.extras.int8_cache = int8;
    const HostMatrix clean = Runner(backend(), problem, 1).Run(schedule)[0];
    for (const float fault : {kNan, kInfinity, -kInfinity}) {
      SCOPED_TRACE(testing::Message() << fault << ", int8 " << int8);
      Problem broken = problem;
      // Query head 0, key head 1 and value head 2.
      for (const int head : {0, 5, 10}) {
        broken.sequences[0][kBroken][head * 64 + random_.Below(64)] = fault;
      }
      const HostMatrix out = Runner(backend(), broken, 1).Run(schedule)[0];
      const HostMatrix plain =
          reference::Attention(broken.shape, broken.options, broken.rotary, broken.cache_dtype,
                               broken.sequences[0], 0, broken.extras);
      const int spoiled_rows[] = {1, kWindow, kWindow, 0};
      EXPECT_TRUE(Agree(out, clean, [&](int i, int c) {
        if (i < kBroken || i >= kBroken + spoiled_rows[c / 64]) return out[i][c] == clean[i][c];
        return !std::isfinite(out[i][c]) && !std::isfinite(plain[i][c]);
      }));
    }
  }
}

// With a window of 1, the output is the token's own value if its score is finite.
TEST_P(AttentionTest, NormsAndRotationsBeyondF16StayFinite) {
  const Schedule schedule = {{20}, {1}};
  const NormWeights huge_norm{NormKind::kRms, 1e-2, std::vector(64, 1e5f)};
  for (const bool normed : {false, true}) {
    SCOPED_TRACE(normed);
    Problem problem = MakeProblem({1, 1, 64}, schedule);
    problem.options.window = 1;
    problem.options.scale = 0x1p-38;
    if (normed) problem.extras = {.query_norm = &huge_norm, .key_norm = &huge_norm};
    HostMatrix& qkv = problem.sequences[0];
    for (int i = 0; i < qkv.rows; ++i) std::ranges::fill(qkv[i].first(128), 0xE000);
    ExpectWithin(problem, schedule, [&](double) { return 2 * Roundoff(problem.cache_dtype); });
  }
}

TEST_P(AttentionTest, ValuesBeyondTheCacheSaturate) {
  if (GetParam().activations != DType::kF32) GTEST_SKIP() << "a GPU's cache is of its own type";
  const Schedule schedule = {{3}};
  for (const bool int8 : {false, true}) {
    Problem problem = MakeProblem({1, 1, 64}, schedule);
    problem.options.window = 1;
    problem.extras.int8_cache = int8;
    for (int i = 0; i < 3; ++i) problem.sequences[0][i][130] = i == 1 ? -1e9 : 1e9;
    ExpectWithin(problem, schedule, [](double) { return 0; });
  }
}

TEST_P(AttentionTest, RowsDoNotDependOnScheduleOrThreads) { ExpectInvariant(0); }

TEST_P(AttentionTest, WindowedRowsDoNotDependOnScheduleOrThreads) { ExpectInvariant(530); }

TEST_P(AttentionTest, DecodeEqualsPrefillAtEveryHeadSize) {
  for (const int head_size : {80, 96, 128, 256}) {
    SCOPED_TRACE(head_size);
    const Schedule whole = {{520}};
    const Problem problem = MakeProblem({1, 1, head_size}, whole);
    EXPECT_TRUE(SameBits(Runner(backend(), problem, 1).Run({{255}, {1}, {1}, {257}, {5}, {1}})[0],
                         Runner(backend(), problem, 2).Run(whole)[0]));
  }
}

TEST_P(AttentionTest, SharingPagesChangesNoBit) {
  if (GetParam().kind != DeviceKind::kCpu) GTEST_SKIP() << "only the CPU looks for shared pages";
  // Two runs of neighbours that share unequal amounts, around one that shares too little.
  const std::vector<int> shared = {0, 256, 272, 256, 112, 128, 256};
  const Schedule last = {{1, 1, 1, 1, 1, 1, 1}, {1, 1, 1, 0, 1, 1, 2}};
  Schedule apart = {shared, last[0], last[1]};
  apart[0][0] = 280;
  Problem problem = MakeProblem({26, 2, 64}, apart);
  for (size_t s = 1; s < shared.size(); ++s) {
    std::copy_n(problem.sequences[0].values.begin(), shared[s] * problem.qkv_columns(),
                problem.sequences[s].values.begin());
  }
  const std::vector<HostMatrix> expected = Runner(backend(), problem, 1).Run(apart);

  for (const int threads : {1, 3}) {
    const auto other = OpenAnother(threads);
    Runner runner(*other, problem, 2);
    for (size_t s = 1; s < shared.size(); ++s) runner.Share(s, shared[s]);
    const std::vector<HostMatrix> actual = runner.Run({{280}, last[0], last[1]});
    for (size_t s = 0; s < shared.size(); ++s) {
      EXPECT_TRUE(SameBits(actual[s], RowsOf(expected[s], shared[s], actual[s].rows))) << s;
    }
  }
}

// A GPU's pieces grow at 4,096 keys.
TEST_P(AttentionTest, DecodeEqualsPrefillFarIntoAContext) {
  const Schedule whole = {{4640}};
  Problem problem = MakeProblem({1, 1, 64}, whole);
  problem.options.window = 600;
  EXPECT_TRUE(SameBits(Runner(backend(), problem, 1).Run({{4096}, {1}, {511}, {1}, {30}, {1}})[0],
                       Runner(backend(), problem, 2).Run(whole)[0]));
}

// More than a GPU has blocks for at once.
TEST_P(AttentionTest, ManySequences) {
  const Schedule schedule = {std::vector(101, 2), std::vector(101, 1)};
  ExpectNearReference(MakeProblem({4, 4, 64}, schedule), schedule);
}

TEST_P(AttentionTest, NormsEachHeadBeforeRotating) {
  for (const int head_size : {64, 80, 128}) {
    SCOPED_TRACE(head_size);
    const NormWeights query_norm = HeadNorm(head_size);
    const NormWeights key_norm = HeadNorm(head_size);
    Problem problem = MakeProblem({4, 2, head_size}, ragged_, RotaryStyle::kHalves, 32);
    problem.extras = {.query_norm = &query_norm, .key_norm = &key_norm};
    // One query head whose squares overflow f16, and one key head that epsilon damps.
    for (int position = 0; position < problem.sequences[0].rows; ++position) {
      const std::span<float> row = problem.sequences[0][position];
      for (float& x : row.first(head_size)) x *= 1024;
      for (float& x : row.last(size_t{3} * head_size).first(head_size)) x /= 8;
    }
    ExpectNearReference(problem, ragged_);
  }
}

TEST_P(AttentionTest, NormsAllHeadsTogetherBeforeRotating) {
  const NormWeights query_norm = HeadNorm(6 * 96);
  const NormWeights key_norm = HeadNorm(3 * 96);
  Problem problem = MakeProblem({6, 3, 96}, ragged_);
  problem.extras = {.query_norm = &query_norm, .key_norm = &key_norm};
  // A norm of each head would undo this.
  for (int position = 0; position < problem.sequences[0].rows; ++position) {
    for (float& x : problem.sequences[0][position].subspan(size_t{5} * 96, size_t{2} * 96)) x /= 8;
  }
  ExpectNearReference(problem, ragged_);
}

TEST_P(AttentionTest, NeedsNoRotation) {
  Problem problem = MakeProblem({2, 1, 64}, ragged_);
  problem.rotary = {};
  ExpectNearReference(problem, ragged_);
}

TEST_P(AttentionTest, Int8CacheMatchesReference) {
  for (const int head_size : {64, 80, 96, 128, 256}) {
    SCOPED_TRACE(head_size);
    Problem problem = MakeProblem({4, 2, head_size}, ragged_, RotaryStyle::kHalves, 16);
    problem.extras.int8_cache = true;
    // Keys that are large in their second block, and queries that make up for it.
    for (HostMatrix& qkv : problem.sequences) {
      for (size_t i = 0; i < qkv.values.size(); ++i) {
        const size_t head = i % qkv.columns / head_size;
        if (i % head_size / 32 != 1 || head >= 6) continue;
        float& x = qkv.values[i];
        x = reference::RoundTo(GetParam().activations, head < 4 ? x / 64 : x * 64);
      }
    }
    ExpectNearReference(problem, ragged_);
  }
}

// With a window of 1, the output is the token's own value as the cache holds it.
TEST_P(AttentionTest, Int8CacheHasAScaleForEachBlock) {
  Problem problem = MakeProblem({2, 2, 80}, ragged_);
  problem.extras.int8_cache = true;
  problem.options.window = 1;
  constexpr float kSizes[] = {1, 512, 0, 0.125, 16};
  for (HostMatrix& qkv : problem.sequences) {
    for (int position = 0; position < qkv.rows; ++position) {
      const std::span<float> values = qkv[position].last(160);
      for (int c = 0; c < 160; ++c) values[c] *= kSizes[(position + c / 80 + c % 80 / 32) % 5];
    }
  }
  ExpectWithin(problem, ragged_,
               [](double value) { return 3 * Roundoff(GetParam().activations) * std::abs(value); });
}

TEST_P(AttentionTest, Int8AndNormedRowsDoNotDependOnScheduleOrThreads) {
  const NormWeights norm = HeadNorm(64);
  ExpectInvariant(0, {.int8_cache = true, .query_norm = &norm, .key_norm = &norm});
}

WEFT_TEST_ON_DEVICES(AttentionTest);

}  // namespace
}  // namespace weft
