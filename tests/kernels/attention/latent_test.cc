// Latent attention, against a reference that writes out every key and value.
#include <algorithm>

#include "tests/kernels/attention/fixture.h"

namespace weft::attention_test {
namespace {

class LatentAttentionTest : public AttentionTest {
 protected:
  bool is_cpu() const { return GetParam().kind == DeviceKind::kCpu; }
};

TEST_P(LatentAttentionTest, AcceptsThePublishedShapes) {
  for (const LatentShape& shape :
       {LatentShape{16, 512, 64, 128, 128}, LatentShape{20, 512, 64, 192, 256},
        LatentShape{128, 512, 64, 128, 128}}) {
    EXPECT_EQ(backend().RefusesLatent(shape), std::nullopt);
  }
  EXPECT_NE(backend().RefusesLatent({16, 512, 0, 128, 128}), std::nullopt);
}

TEST_P(LatentAttentionTest, MatchesTheReferenceAtThePublishedSizes) {
  const Schedule schedule = {{17}, {1}};
  ExpectNearReference(MakeLatentProblem({2, 512, 64, 128, 128}, schedule), schedule);
  ExpectNearReference(MakeLatentProblem({2, 512, 64, 192, 256}, schedule, RotaryStyle::kHalves),
                      schedule);
}

TEST_P(LatentAttentionTest, MatchesTheReferenceInARaggedBatch) {
  Problem problem = MakeLatentProblem(SmallLatent(3), ragged_);
  AddQueryGains(problem);
  ExpectNearReference(problem, ragged_);
}

TEST_P(LatentAttentionTest, MatchesTheReferenceWithManyHeads) {
  const Schedule schedule = {{3, 1}, {1, 1}};
  for (const int heads : {20, is_cpu() ? 67 : 33}) {
    SCOPED_TRACE(heads);
    ExpectNearReference(MakeLatentProblem(SmallLatent(heads), schedule), schedule);
  }
}

TEST_P(LatentAttentionTest, TakesWeightsAndCachesOfEitherType) {
  if (!is_cpu()) GTEST_SKIP() << "a GPU has one type of float";
  const Schedule schedule = {{20}, {1}};
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    Problem problem = MakeLatentProblem(SmallLatent(2), schedule);
    DenseMatrix& expansion = problem.latent.value().expansion;
    expansion = random_.Dense(expansion.inputs, expansion.outputs, dtype);
    problem.cache_dtype = dtype;
    ExpectNearReference(problem, schedule);
  }
}

TEST_P(LatentAttentionTest, RowsDoNotDependOnScheduleThreadsOrPages) {
  const Schedule alone = {{530, 0}, {0, 20}};
  const Problem problem = MakeLatentProblem(SmallLatent(1), alone);
  const std::vector<HostMatrix> expected = Runner(*OpenAnother(1), problem, 1).Run(alone);
  const HostMatrix plain = problem.Reference(0);
  EXPECT_TRUE(Near(expected[0], plain, [&](int, int) { return Tolerance(problem); }));

  const Schedule mixed = {{1, 7}, {254, 1}, {1, 1}, {1, 0}, {253, 8}, {3, 1}, {1, 1}, {16, 1}};
  ExpectSameBits(Runner(*OpenAnother(3), problem, 2, Paging::kPlaced).Run(mixed), expected);
}

// The CPU takes fewer heads at a time in a step of over 256 rows.
TEST_P(LatentAttentionTest, RowsDoNotDependOnHowManyHeadsRunTogether) {
  const int sequences = is_cpu() ? 130 : 3;
  const Schedule together = {std::vector(sequences, 2)};
  const Problem problem = MakeLatentProblem(SmallLatent(is_cpu() ? 32 : 20), together);
  const Schedule in_turn = {std::vector(sequences, 1), std::vector(sequences, 1)};
  ExpectSameBits(Runner(backend(), problem, 1, Paging::kPlaced).Run(together),
                 Runner(backend(), problem, 2, Paging::kPlaced).Run(in_turn));
}

// A query is seen by its own head, and a latent or a rotated key by every head from its row on.
TEST_P(LatentAttentionTest, AChannelThatIsNotFiniteSpoilsExactlyTheRowsThatSeeIt) {
  constexpr int kBroken = 3;
  const Schedule schedule = {{kBroken + 2, 2}, {1, 1}};
  const LatentShape shape = SmallLatent(2);
  const Problem problem = MakeLatentProblem(shape, schedule);
  const std::vector<HostMatrix> clean = Runner(backend(), problem, 1).Run(schedule);
  const int latent = problem.query_columns();
  for (const auto& [column, fault] :
       {std::pair{1, kNan}, std::pair{latent + 1, kInfinity}, std::pair{latent + 2, kNan},
        std::pair{latent + shape.latent + 1, -kInfinity}}) {
    SCOPED_TRACE(column);
    Problem broken = problem;
    broken.sequences[0][kBroken][column] = fault;
    const std::vector<HostMatrix> out = Runner(backend(), broken, 1).Run(schedule);
    const bool in_query = column < latent;
    EXPECT_TRUE(Agree(out[0], clean[0], [&](int i, int c) {
      const bool spoiled = in_query ? i == kBroken && c < shape.value_size : i >= kBroken;
      return spoiled ? !std::isfinite(out[0][i][c]) : out[0][i][c] == clean[0][i][c];
    }));
    EXPECT_TRUE(SameBits(out[1], clean[1]));
  }
}

WEFT_TEST_ON_DEVICES(LatentAttentionTest);

}  // namespace
}  // namespace weft::attention_test
