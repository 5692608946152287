// Attention against the reference, with each of its options and each format of the cache.
#include <algorithm>

#include "tests/kernels/attention/fixture.h"

namespace weft::attention_test {
namespace {

class AttentionOptionsTest : public AttentionTest {};

TEST_P(AttentionOptionsTest, NormsEachHeadBeforeRotating) {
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

TEST_P(AttentionOptionsTest, NormsAllHeadsTogetherBeforeRotating) {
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

// Scores pass the first cap several times over. The second is Gemma 2's.
TEST_P(AttentionOptionsTest, CapsScores) {
  for (const auto& [head_size, cap] : {std::pair{64, 2.0f}, {256, 50.0f}}) {
    SCOPED_TRACE(cap);
    Problem problem = MakeProblem({2, 1, head_size}, ragged_);
    problem.options.softcap = cap;
    problem.options.window = 20;
    ExpectNearReference(problem, ragged_);
  }
}

// Every score is 2^20 times the cap or its negative, so the weights are e and 1 / e.
TEST_P(AttentionOptionsTest, HugeScoresStopAtTheCap) {
  const Schedule schedule = {{20}, {1}};
  Problem problem = MakeProblem({1, 1, 64}, schedule, RotaryStyle::kHalves, 8);
  problem.options.scale = problem.options.softcap = 1;
  HostMatrix& qkv = problem.sequences[0];
  for (int position = 0; position < qkv.rows; ++position) {
    qkv[position][63] = 1024;
    qkv[position][127] = position % 3 == 0 ? 1024 : -1024;
  }
  ExpectWithin(problem, schedule, [&](double) { return 2 * Roundoff(problem.cache_dtype); });
}

// As in gpt-oss.
TEST_P(AttentionOptionsTest, EachHeadHasItsSink) {
  const Schedule schedule = {{131, 1}, {1, 5}, {2, 1}};
  Problem problem = MakeProblem({16, 2, 64}, schedule);
  std::vector<float> sinks = Sinks(16);
  sinks[3] = -kInfinity;
  sinks[12] = 1000;
  problem.extras.sinks = sinks;
  problem.options.window = 128;
  ExpectNearReference(problem, schedule);
}

// Every key weighs 1, and the sink as much as 37 of them. Besides the output's own rounding, each
// of the CPU's five pieces is folded in with three roundings and an exponential that is within
// four.
TEST_P(AttentionOptionsTest, ASinkCountsOnceHoweverManyPiecesThereAre) {
  const Schedule schedule = {{511}, {1}, {1}, {30}, {1}};
  Problem problem = MakeProblem({1, 1, 64}, schedule);
  const float sink = std::log(37.0f);
  problem.extras.sinks = {&sink, 1};
  HostMatrix& qkv = problem.sequences[0];
  std::ranges::fill(qkv.values, 0.0f);
  for (int position = 0; position < qkv.rows; ++position) qkv[position][128 + position % 61] = 1;
  const double error = Roundoff(GetParam().activations) + 5 * 7 * Roundoff(DType::kF32);
  ExpectWithin(problem, schedule, [&](double share) { return error * share; });
}

// The gain also reaches the channels that do not turn, and no key.
TEST_P(AttentionOptionsTest, QueriesHaveAGainForEachPosition) {
  for (const int head_size : {64, 128, 512}) {
    SCOPED_TRACE(head_size);
    Problem problem = MakeProblem({2, 1, head_size}, ragged_, RotaryStyle::kHalves, 16);
    AddQueryGains(problem);
    ExpectNearReference(problem, ragged_);
  }
}

TEST_P(AttentionOptionsTest, NormsValues) {
  for (const auto& [head_size, int8] : {std::pair{80, false}, {256, true}, {512, false}}) {
    SCOPED_TRACE(head_size);
    const NormWeights query_norm = HeadNorm(head_size);
    const NormWeights key_norm = HeadNorm(head_size);
    const NormWeights value_norm = ValueNorm(head_size);
    Problem problem = MakeProblem({2, 2, head_size}, ragged_);
    problem.extras = {int8, &query_norm, &key_norm, &value_norm};
    // A norm of each half of a head would undo this.
    for (int position = 0; position < problem.sequences[0].rows; ++position) {
      const std::span<float> row = problem.sequences[0][position];
      for (size_t c = 0; c < row.size(); ++c) row[c] /= c % head_size < head_size / 2 ? 1 : 2;
    }
    ExpectNearReference(problem, ragged_);
  }
}

TEST_P(AttentionOptionsTest, ReadsKeysThatAnotherOperationAppended) {
  for (const int heads_in_norm : {1, 2}) {
    SCOPED_TRACE(heads_in_norm);
    const NormWeights norm = HeadNorm(heads_in_norm * 64);
    const NormWeights value_norm = ValueNorm(64);
    Problem problem = MakeProblem({2, 2, 64}, ragged_);
    problem.extras = {.query_norm = &norm, .key_norm = &norm, .value_norm = &value_norm};
    problem.options.appends = false;
    ExpectNearReference(problem, ragged_);
  }
}

TEST_P(AttentionOptionsTest, CacheOfBF16) {
  if (GetParam().activations == DType::kF16) GTEST_SKIP() << "a GPU's cache is of its own type";
  Problem problem = MakeProblem({2, 1, 64}, ragged_);
  problem.cache_dtype = DType::kBF16;
  ExpectNearReference(problem, ragged_);
}

TEST_P(AttentionOptionsTest, Int8CacheMatchesReference) {
  for (const int head_size : {64, 80, 96, 128, 256, 512}) {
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
TEST_P(AttentionOptionsTest, Int8CacheHasAScaleForEachBlock) {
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

WEFT_TEST_ON_DEVICES(AttentionOptionsTest);

}  // namespace
}  // namespace weft::attention_test
