// What attention makes of numbers that are huge or not finite.
#include <algorithm>

#include "tests/kernels/attention/fixture.h"

namespace weft::attention_test {
namespace {

class AttentionExtremesTest : public AttentionTest {};

// Scores in the thousands overflow exp unless the largest is taken off, in every piece.
TEST_P(AttentionExtremesTest, HugeScoresPickOneValue) {
  const Schedule schedule = {{599}, {1}};
  Problem problem = MakeProblem({1, 1, 64}, schedule, RotaryStyle::kHalves, 8);
  HostMatrix& qkv = problem.sequences[0];
  for (int position = 0; position < qkv.rows; ++position) {
    qkv[position][63] = 100;
    qkv[position][127] = position == 0 ? -50 : position == 300 ? 100 : -100;
  }
  ExpectWithin(problem, schedule, [&](double) { return Roundoff(problem.cache_dtype); });
}

TEST_P(AttentionExtremesTest, ASequenceOfNansHarmsNoOther) {
  Problem problem = MakeProblem({2, 1, 64}, ragged_);
  const std::vector<HostMatrix> clean = Runner(backend(), problem, 1).Run(ragged_);
  std::ranges::fill(problem.sequences[2].values, kNan);
  const std::vector<HostMatrix> beside_nans = Runner(backend(), problem, 1).Run(ragged_);
  for (const int s : {0, 1, 3}) EXPECT_TRUE(SameBits(beside_nans[s], clean[s]));
}

TEST_P(AttentionExtremesTest, ABrokenTokenHarmsNoEarlierOne) {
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
TEST_P(AttentionExtremesTest, AChannelThatIsNotFiniteSpoilsExactlyTheRowsThatSeeIt) {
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
      const HostMatrix plain = broken.Reference(0);
      const int spoiled_rows[] = {1, kWindow, kWindow, 0};
      EXPECT_TRUE(Agree(out, clean, [&](int i, int c) {
        if (i < kBroken || i >= kBroken + spoiled_rows[c / 64]) return out[i][c] == clean[i][c];
        return !std::isfinite(out[i][c]) && !std::isfinite(plain[i][c]);
      }));
    }
  }
}

TEST_P(AttentionExtremesTest, NoCapOrSinkHidesAnInfiniteQuery) {
  const Schedule schedule = {{20}, {1}};
  Problem problem = MakeProblem({1, 1, 64}, schedule, RotaryStyle::kHalves, 8);
  const float sink = 1;
  problem.extras.sinks = {&sink, 1};
  problem.options.softcap = 2;
  const HostMatrix clean = Runner(backend(), problem, 1).Run(schedule)[0];
  for (const int row : {10, 20}) problem.sequences[0][row][63] = kInfinity;
  const HostMatrix out = Runner(backend(), problem, 1).Run(schedule)[0];
  EXPECT_TRUE(Agree(out, clean, [&](int i, int c) {
    return i == 10 || i == 20 ? std::isnan(out[i][c]) : out[i][c] == clean[i][c];
  }));
}

// With a window of 1, the output is the token's own value if its score is finite.
TEST_P(AttentionExtremesTest, NormsAndRotationsBeyondF16StayFinite) {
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

TEST_P(AttentionExtremesTest, ValuesBeyondTheCacheSaturate) {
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

WEFT_TEST_ON_DEVICES(AttentionExtremesTest);

}  // namespace
}  // namespace weft::attention_test
