#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "tests/kernels/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft {
namespace {

constexpr int kMaxRows = 32;
constexpr int kVocabulary = 1003;

// A pipeline that embeds its tokens and samples from given logits, some rows at a time.
class Sampler {
 public:
  Sampler(Backend& backend, int vocabulary)
      : backend_(backend),
        table_(Random(0).Dense(32, vocabulary, DType::kBF16)),
        layer_(backend.Load(LinearWeights{table_})),
        embedded_(backend.Allocate(DType::kF32, kMaxRows, 32)),
        logits_(backend.Allocate(DType::kF32, kMaxRows, vocabulary)) {
    const PipelineShape shape{{kMaxRows, kMaxRows, 256}, {}, vocabulary};
    pipeline_ = backend.CreatePipeline(shape, [this](Step& step) {
      constexpr int kRowsAtATime = 20;
      step.Embed(*layer_, 1, embedded_->tensor().Rows(0, step.tokens()));
      for (int first = 0; first < step.samples(); first += kRowsAtATime) {
        const int rows = std::min(kRowsAtATime, step.samples() - first);
        step.Sample(logits_->tensor().Rows(first, rows), first);
      }
    });
    pipeline_->RecordSteps();
  }

  // Gives each of the batch's samples a sequence of its own.
  std::vector<SampleResult> Run(const HostMatrix& logits, Batch batch) {
    for (int32_t i = 0; i < logits.rows; ++i) {
      AddSequence(batch, std::vector{0}, 0, {&i, 1});
      batch.samples[i].row = i;
    }
    backend_.Upload(logits.values, logits_->tensor().Rows(0, logits.rows));
    std::vector<SampleResult> results = RunBatch(*pipeline_, batch);
    EXPECT_EQ(results.size(), batch.samples.size());
    results.resize(batch.samples.size());
    return results;
  }

  // The token that a later step takes for `token`.
  int32_t Resolve(int32_t token) {
    Batch batch;
    AddSequence(batch, {&token, 1}, 0, std::vector{0});
    RunBatch(*pipeline_, batch);
    const HostMatrix row = ToHost(backend_, embedded_->tensor().Rows(0, 1));
    const HostMatrix table = reference::Dequantize(table_);
    for (int32_t id = 0; id < table.rows; ++id) {
      if (Near(row, RowsOf(table, id, 1), [](int, int) { return 0x1p-24; })) return id;
    }
    return kNone;
  }

 private:
  Backend& backend_;
  Matrix table_;
  std::unique_ptr<LinearLayer> layer_;
  std::unique_ptr<Buffer> embedded_;
  std::unique_ptr<Buffer> logits_;
  std::unique_ptr<Pipeline> pipeline_;
};

HostMatrix Repeated(const std::vector<float>& row, int rows) {
  HostMatrix matrix(rows, static_cast<int>(row.size()));
  for (int i = 0; i < rows; ++i) std::ranges::copy(row, matrix[i].begin());
  return matrix;
}

void AddHistory(Batch& batch, int32_t slot, const reference::History& history) {
  batch.slot_histories.push_back({slot, static_cast<int32_t>(batch.history.size()),
                                  static_cast<int32_t>(history.prompt.size()),
                                  static_cast<int32_t>(history.output.size())});
  batch.history.insert(batch.history.end(), history.prompt.begin(), history.prompt.end());
  batch.history.insert(batch.history.end(), history.output.begin(), history.output.end());
}

// A back end's exp and its argument are f32, so a weight near e^-20 is good to 20 * 2^-23 and a
// heavier one to less. The draw must fall that close to the token's share.
testing::AssertionResult CouldBeDrawn(int32_t token, const std::vector<uint64_t>& weights,
                                      uint64_t draw) {
  if (token < 0 || token >= std::ssize(weights) || weights[token] == 0) {
    return testing::AssertionFailure() << "token " << token << " is not kept";
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const double start = std::accumulate(weights.begin(), weights.begin() + token, 0.0) / total;
  const double point = draw * 0x1p-64;
  constexpr double kSlack = 20 * 0x1p-23;
  if (point < start - kSlack || point > start + weights[token] / total + kSlack) {
    return testing::AssertionFailure() << "draw " << point << " gave a token from " << start;
  }
  return testing::AssertionSuccess();
}

void ExpectLogprobs(const SampleResult& actual, std::span<const float> logits, SampleRow row) {
  const auto expect_near = [](const TokenLogprob& got, const TokenLogprob& expected) {
    EXPECT_EQ(got.token, expected.token);
    // A few roundings of the difference, and the f32 sum's error under the logarithm.
    EXPECT_NEAR(got.logprob, expected.logprob, 0x1p-22 * std::abs(expected.logprob) + 0x1p-18);
  };
  row.scored_token = actual.chosen.token;
  const SampleResult expected = reference::Sample(logits, row, {}, {});
  expect_near(actual.chosen, expected.chosen);
  EXPECT_EQ(actual.rank, expected.rank);
  for (int i = 0; i < std::min<int>(row.top_logprobs, logits.size()); ++i) {
    expect_near(actual.top[i], expected.top[i]);
  }
}

class SamplingTest : public DeviceTest {
 protected:
  // How often each token wins over kMaxRows evenly spaced draws.
  std::map<int32_t, int> Wins(const std::vector<float>& logits, const Sampling& sampling,
                              const std::vector<LogitBias>& biases = {}) {
    Batch batch;
    for (int i = 0; i < kMaxRows; ++i) {
      batch.samples.push_back({.slot = i,
                               .first_bias = static_cast<int32_t>(batch.biases.size()),
                               .bias_count = static_cast<int32_t>(biases.size()),
                               .draw = (2 * i + 1) * (~uint64_t{0} / kMaxRows / 2),
                               .sampling = sampling});
      batch.biases.insert(batch.biases.end(), biases.begin(), biases.end());
    }
    std::map<int32_t, int> wins;
    Sampler sampler(backend(), static_cast<int>(logits.size()));
    for (const SampleResult& result : sampler.Run(Repeated(logits, kMaxRows), batch)) {
      ++wins[result.chosen.token];
    }
    return wins;
  }

  std::set<int32_t> Winners(const std::vector<float>& logits, const Sampling& sampling,
                            const std::vector<LogitBias>& biases = {}) {
    std::set<int32_t> winners;
    for (const auto& [token, count] : Wins(logits, sampling, biases)) winners.insert(token);
    return winners;
  }

  // Every rule, alone and together, with a history for each row.
  Batch MixedRows(int vocabulary, std::vector<reference::History>& histories) {
    const auto maybe = [&](float off, float low, float high) {
      return random_.Below(2) == 0 ? off : random_.Uniform(low, high);
    };
    Batch batch;
    for (const int32_t slot : random_.Permutation(kMaxRows)) {
      SampleRow row{.slot = slot,
                    .top_logprobs = random_.Below(kMaxTopLogprobs + 2) - 1,
                    .first_bias = static_cast<int32_t>(batch.biases.size()),
                    .bias_count = random_.Below(4),
                    .draw = random_.Bits()};
      row.sampling = {.temperature = slot % 8 == 0 ? 0 : random_.Uniform(0.2, 3),
                      .top_k = static_cast<int32_t>(maybe(0, 1, slot % 2 == 0 ? 50 : 1200)),
                      .top_p = maybe(1, 0.05, 1),
                      .min_p = maybe(0, 0, 0.2),
                      .repetition_penalty = maybe(1, 0.5, 2),
                      .presence_penalty = maybe(0, -2, 2),
                      .frequency_penalty = maybe(0, -2, 2)};
      for (int i = 0; i < row.bias_count; ++i) {
        batch.biases.push_back({i * 300 + random_.Below(300), random_.Uniform(-8, 8)});
      }
      const int32_t twice = random_.Below(vocabulary);
      histories.push_back({{random_.Below(vocabulary), twice, vocabulary - 1}, {twice, 0, twice}});
      AddHistory(batch, slot, histories.back());
      batch.samples.push_back(row);
    }
    return batch;
  }

  Random random_{4};
};

using Tokens = std::set<int32_t>;

// Probabilities of 1/8, 1/2, 1/8, 1/4 and about 0.
std::vector<float> Halvings() { return {0, std::log(4.0f), 0, std::log(2.0f), -40}; }

TEST_P(SamplingTest, GreedyTakesTheLowestOfTheLargest) {
  std::vector<float> logits = random_.Floats(kVocabulary, -5, 5);
  logits[1002] = logits[517] = logits[260] = 6;
  EXPECT_EQ(Winners(logits, {}), Tokens{260});
  EXPECT_EQ(Winners({-1, -0.0f, 0.0f}, {}), Tokens{1});
}

TEST_P(SamplingTest, DrawsFollowTheDistribution) {
  using Counts = std::map<int32_t, int>;
  EXPECT_EQ(Wins(Halvings(), {.temperature = 1}), (Counts{{0, 4}, {1, 16}, {2, 4}, {3, 8}}));
  EXPECT_EQ(Wins({0, 2 * std::log(3.0f)}, {.temperature = 2}), (Counts{{0, 8}, {1, 24}}));
  EXPECT_EQ(Winners(Halvings(), {.temperature = 1e-30}), Tokens{1});
}

TEST_P(SamplingTest, FiltersKeepEqualLogitsTogether) {
  const auto kept = [&](Sampling sampling) {
    sampling.temperature = 1;
    return Winners(Halvings(), sampling);
  };
  EXPECT_EQ(kept({.top_k = 1}), Tokens{1});
  EXPECT_EQ(kept({.top_k = 2}), (Tokens{1, 3}));
  EXPECT_EQ(kept({.top_k = 3}), (Tokens{0, 1, 2, 3}));
  EXPECT_EQ(kept({.top_k = 99}), (Tokens{0, 1, 2, 3}));
  EXPECT_EQ(kept({.top_p = 1e-20}), Tokens{1});
  EXPECT_EQ(kept({.top_p = 0.6}), (Tokens{1, 3}));
  EXPECT_EQ(kept({.top_p = 0.76}), (Tokens{0, 1, 2, 3}));
  EXPECT_EQ(kept({.top_k = 2, .top_p = 0.6}), Tokens{1});
  EXPECT_EQ(kept({.min_p = 0.3}), (Tokens{1, 3}));
  EXPECT_EQ(kept({.min_p = 1}), Tokens{1});
  // The two zeros are equal.
  EXPECT_EQ(Winners({-0.0f, 0.0f, -1}, {.temperature = 1, .top_k = 1}), (Tokens{0, 1}));
}

TEST_P(SamplingTest, TheEndsOfTheDrawGiveKeptTokens) {
  Batch batch;
  batch.samples = {{.slot = 0, .draw = 0, .sampling = {.temperature = 1}},
                   {.slot = 1, .draw = ~uint64_t{0}, .sampling = {.temperature = 1}}};
  const auto results = Sampler(backend(), 5).Run(Repeated({-99, 1, 2, 1, -99}, 2), batch);
  EXPECT_EQ(results[0].chosen.token, 1);
  EXPECT_EQ(results[1].chosen.token, 3);
}

TEST_P(SamplingTest, BiasesBanAndPromote) {
  EXPECT_EQ(Winners(Halvings(), {.temperature = 1}, {{1, -kInfinity}, {2, -kInfinity}}),
            (Tokens{0, 3}));
  EXPECT_EQ(Winners(Halvings(), {}, {{4, 100}}), Tokens{4});
}

TEST_P(SamplingTest, MasksCombineWithEveryRuleAndLeaveLogprobsRaw) {
  std::vector<reference::History> histories;
  Batch batch = MixedRows(kVocabulary, histories);
  Random random(5);
  HostMatrix logits = random.Values(static_cast<int>(batch.samples.size()), kVocabulary);
  for (float& logit : logits.values) logit *= 8;
  // In turn: no mask, half of the tokens, one in 32, and only the last, which is in a part word.
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    batch.samples[i].top_logprobs = 2;
    if (i % 4 == 0) continue;
    batch.samples[i].mask = static_cast<int32_t>(batch.masks.size());
    for (int word = 0; word < MaskWords(kVocabulary); ++word) {
      batch.masks.push_back(i % 4 == 1 ? random.Bits() : i % 4 == 2 ? 1U << random.Below(32) : 0);
    }
    batch.masks.back() |= ~0U << (kVocabulary - 1) % 32;
  }

  const std::vector<SampleResult> results = Sampler(backend(), kVocabulary).Run(logits, batch);
  for (int i = 0; i < logits.rows; ++i) {
    SCOPED_TRACE(i);
    const SampleRow& row = batch.samples[i];
    ExpectLogprobs(results[i], logits[i], row);
    if (row.scored_token != kNone) continue;
    const auto biases = std::span(batch.biases).subspan(row.first_bias, row.bias_count);
    const auto mask =
        std::span(batch.masks).subspan(row.mask == kNone ? batch.masks.size() : row.mask);
    EXPECT_TRUE(CouldBeDrawn(
        results[i].chosen.token,
        reference::SamplingWeights(logits[i], row.sampling, biases, histories[i], mask), row.draw));
    EXPECT_TRUE(i % 4 != 3 || results[i].chosen.token == kVocabulary - 1);
  }
}

TEST_P(SamplingTest, BansAndPenaltiesLeaveARowFinite) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  // Every token is banned in the first two rows, and the third row's penalty overflows.
  Batch batch{
      .samples = {{.slot = 0, .bias_count = 2},
                  {.slot = 1, .bias_count = 2, .sampling = {.temperature = 1, .top_p = 0.9}},
                  {.slot = 2, .sampling = {.temperature = 1, .repetition_penalty = 0.5}}},
      .biases = {{0, -kInfinity}, {1, -kInfinity}}};
  AddHistory(batch, 2, {{0, 1}, {}});
  for (const SampleResult& result :
       Sampler(backend(), 2).Run(Repeated({-kLargest, kLargest}, 3), batch)) {
    EXPECT_TRUE(result.finite);
    EXPECT_TRUE(result.chosen.token == 0 || result.chosen.token == 1) << result.chosen.token;
  }
}

TEST_P(SamplingTest, ALogitThatIsNotFiniteFailsItsOwnRow) {
  for (const int vocabulary : {kVocabulary, 17000}) {
    std::vector<reference::History> histories;
    Batch batch = MixedRows(vocabulary, histories);
    // A ban does not excuse the logit that it bans.
    batch.samples[4].first_bias = static_cast<int32_t>(batch.biases.size());
    batch.samples[4].bias_count = 1;
    batch.biases.push_back({7, -kInfinity});
    batch.samples[6].scored_token = 9;
    const HostMatrix clean = random_.Values(kMaxRows, vocabulary, DType::kF32, 9);

    HostMatrix broken = clean;
    const float faults[] = {kNan, -kNan, kInfinity, -kInfinity};
    const int fixed_places[] = {0, vocabulary - 1, 7};
    for (int i = 0; i < kMaxRows / 2; ++i) {
      broken[2 * i][i < 3 ? fixed_places[i] : random_.Below(vocabulary)] = faults[i % 4];
    }
    std::ranges::fill(broken[8], kNan);

    Sampler sampler(backend(), vocabulary);
    const auto results = sampler.Run(broken, batch);
    const auto expected = sampler.Run(clean, batch);
    for (int i = 0; i < kMaxRows; ++i) {
      SCOPED_TRACE(i);
      const SampleRow& row = batch.samples[i];
      EXPECT_TRUE(expected[i].finite);
      EXPECT_EQ(results[i].finite, i % 2 == 1);
      if (i % 2 == 1) {
        EXPECT_EQ(results[i].chosen.token, expected[i].chosen.token);
        EXPECT_EQ(results[i].chosen.logprob, expected[i].chosen.logprob);
        continue;
      }
      const SampleResult plain = reference::Sample(broken[i], row, batch.biases, histories[i]);
      EXPECT_FALSE(plain.finite);
      EXPECT_EQ(plain.chosen.token, i == 6 ? 9 : 0);
      EXPECT_EQ(results[i].chosen.token, plain.chosen.token);
    }
  }
}

TEST_P(SamplingTest, AFailedRowLeavesTokenZeroInItsSlotUnlessItScores) {
  Sampler sampler(backend(), 3);
  const HostMatrix broken = Repeated({0, kNan, 1}, 1);
  sampler.Run(Repeated({0, 0, 1}, 1), {.samples = {{.slot = 7}}});
  sampler.Run(broken, {.samples = {{.slot = 7, .scored_token = 1}}});
  EXPECT_EQ(sampler.Resolve(LastSampledBy(7)), 2);
  sampler.Run(broken, {.samples = {{.slot = 7}}});
  EXPECT_EQ(sampler.Resolve(LastSampledBy(7)), 0);
  EXPECT_FALSE(sampler.Run(broken, {.samples = {{.slot = kNone}}})[0].finite);
}

TEST_P(SamplingTest, MixedRowsMatchReference) {
  for (const int vocabulary : {kVocabulary, 17000}) {
    std::vector<reference::History> histories;
    const Batch batch = MixedRows(vocabulary, histories);
    // Logits of bf16 have many ties.
    const HostMatrix logits =
        random_.Values(kMaxRows, vocabulary, vocabulary % 2 == 0 ? DType::kF32 : DType::kBF16, 9);
    const auto results = Sampler(backend(), vocabulary).Run(logits, batch);
    for (int i = 0; i < kMaxRows; ++i) {
      SCOPED_TRACE(i);
      const SampleRow& row = batch.samples[i];
      const auto biases = std::span(batch.biases).subspan(row.first_bias, row.bias_count);
      ASSERT_TRUE(CouldBeDrawn(
          results[i].chosen.token,
          reference::SamplingWeights(logits[i], row.sampling, biases, histories[i]), row.draw));
      if (row.top_logprobs != kNone) ExpectLogprobs(results[i], logits[i], row);
    }
  }
}

TEST_P(SamplingTest, SlotsCountWhatTheySample) {
  const std::vector<float> logits = {3, 2.9, -0.1, 2.5, 1, -0.2, 2.8};
  const Sampling penalties{
      .repetition_penalty = 1.3, .presence_penalty = 0.4, .frequency_penalty = 0.7};
  Sampler sampler(backend(), 7);
  std::vector<reference::History> histories = {{{0, 0, 2}, {6, 6}}, {{1}, {}}};
  for (int step = 0; step < 16; ++step) {
    Batch batch;
    if (step == 0) AddHistory(batch, 5, histories[0]);
    // The second slot changes hands, and must forget.
    if (step == 9) histories[1] = {{3}, {1}};
    if (step == 0 || step == 9) AddHistory(batch, 2, histories[1]);
    batch.samples = {{.slot = 5, .sampling = penalties}, {.slot = 2, .sampling = penalties}};
    const auto results = sampler.Run(Repeated(logits, 2), batch);
    for (const int i : {0, 1}) {
      const int32_t token = results[i].chosen.token;
      ASSERT_EQ(token, reference::Sample(logits, batch.samples[i], {}, histories[i]).chosen.token)
          << "step " << step;
      histories[i].output.push_back(token);
    }
  }
}

TEST_P(SamplingTest, SpareSlotsKeepTokensToo) {
  constexpr int32_t kLastSlot = 2 * kMaxRows - 1;
  Sampler sampler(backend(), 3);
  HostMatrix logits(2, 3);
  logits.values = {0, 9, 0, 0, 0, 9};
  sampler.Run(logits, {.samples = {{.slot = kMaxRows}, {.slot = kLastSlot}}});
  EXPECT_EQ(sampler.Resolve(LastSampledBy(kMaxRows)), 1);
  EXPECT_EQ(sampler.Resolve(LastSampledBy(kLastSlot)), 2);
}

TEST_P(SamplingTest, ScoringLeavesTheSlotAlone) {
  const std::vector<float> logits = {1, -70, 5, 4.5, 1};
  const SampleRow sample{.slot = 7, .sampling = {.presence_penalty = 2}};
  Sampler sampler(backend(), 5);
  Batch batch{.samples = {sample}};
  AddHistory(batch, 7, {});
  sampler.Run(Repeated(logits, 1), batch);
  EXPECT_EQ(sampler.Resolve(LastSampledBy(7)), 2);

  Batch scoring;
  for (const int32_t token : {3, 1, 4}) {
    scoring.samples.push_back(sample);
    scoring.samples.back().scored_token = token;
    scoring.samples.back().top_logprobs = token;
  }
  const auto scores = sampler.Run(Repeated(logits, 3), scoring);
  for (int i = 0; i < 3; ++i) {
    ASSERT_EQ(scores[i].chosen.token, scoring.samples[i].scored_token);
    ExpectLogprobs(scores[i], logits, scoring.samples[i]);
  }
  EXPECT_EQ(sampler.Resolve(LastSampledBy(7)), 2);
  EXPECT_EQ(sampler.Run(Repeated(logits, 1), {.samples = {sample}})[0].chosen.token, 3);
  EXPECT_EQ(sampler.Resolve(LastSampledBy(7)), 3);
}

TEST_P(SamplingTest, RowsDoNotDependOnBatchOrThreads) {
  std::vector<reference::History> histories;
  Batch batch = MixedRows(kVocabulary, histories);
  for (SampleRow& row : batch.samples) row.top_logprobs = 1;
  const HostMatrix logits = random_.Values(kMaxRows, kVocabulary, DType::kF32, 9);
  const auto together = Sampler(backend(), kVocabulary).Run(logits, batch);

  const auto other = OpenAnother(1);
  Sampler sampler(*other, kVocabulary);
  for (int i = 0; i < kMaxRows; i += 3) {
    Batch one{.samples = {batch.samples[i]}, .biases = batch.biases};
    one.samples[0].slot = 0;
    AddHistory(one, 0, histories[i]);
    const SampleResult alone = sampler.Run(RowsOf(logits, i, 1), one)[0];
    EXPECT_EQ(alone.chosen.token, together[i].chosen.token);
    EXPECT_EQ(alone.chosen.logprob, together[i].chosen.logprob);
    EXPECT_EQ(alone.top[0].logprob, together[i].top[0].logprob);
  }
}

WEFT_TEST_ON_DEVICES(SamplingTest);

}  // namespace
}  // namespace weft
