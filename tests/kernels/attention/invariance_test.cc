// A row of attention has the same bits in any schedule, in any pages and on any number of threads.
#include <algorithm>

#include "tests/kernels/attention/fixture.h"

namespace weft::attention_test {
namespace {

class AttentionInvarianceTest : public AttentionTest {
 protected:
  Problem LongProblem() { return MakeProblem({3, 1, 64}, alone_); }

  void ExpectInvariant(const Problem& problem) {
    const std::vector<HostMatrix> expected = Runner(*OpenAnother(1), problem, 1).Run(alone_);

    // Single tokens and short chunks at the edges of pieces, and long chunks across them.
    const Schedule mixed = {{1, 7},   {254, 1}, {1, 1}, {1, 0},  {253, 33}, {3, 1}, {1, 0},
                            {509, 1}, {1, 40},  {1, 1}, {70, 2}, {4, 2},    {1, 1}};
    const std::vector<HostMatrix> actual = Runner(*OpenAnother(3), problem, 2).Run(mixed);
    for (const int s : {0, 1}) EXPECT_TRUE(SameBits(actual[s], expected[s])) << "sequence " << s;
  }

  const Schedule alone_ = {{kLongContext, 0}, {0, 90}};
};

TEST_P(AttentionInvarianceTest, RowsDoNotDependOnScheduleOrThreads) {
  ExpectInvariant(LongProblem());
}

TEST_P(AttentionInvarianceTest, WindowedRowsDoNotDependOnScheduleOrThreads) {
  Problem problem = LongProblem();
  problem.options.window = 530;
  ExpectInvariant(problem);
}

TEST_P(AttentionInvarianceTest, NoOptionMakesRowsDependOnScheduleOrThreads) {
  const NormWeights norm = HeadNorm(64);
  const std::vector<float> sinks = Sinks(3);
  Problem problem = LongProblem();
  problem.extras = {/*int8_cache=*/true, &norm, &norm, &norm, sinks};
  problem.options.softcap = 5;
  AddQueryGains(problem);
  ExpectInvariant(problem);
}

TEST_P(AttentionInvarianceTest, ItChangesNoBitWhichOperationAppends) {
  const NormWeights norm = HeadNorm(64);
  const Schedule whole = {{270}};
  Problem problem = MakeProblem({2, 1, 64}, whole);
  problem.extras = {.query_norm = &norm, .key_norm = &norm};
  const HostMatrix expected = Runner(backend(), problem, 1).Run(whole)[0];
  problem.options.appends = false;
  Runner runner(backend(), problem, 2);
  runner.RecordSteps();
  EXPECT_TRUE(SameBits(runner.Run({{250}, {1}, {9}, {1}, {9}})[0], expected));
}

TEST_P(AttentionInvarianceTest, DecodeEqualsPrefillAtEveryHeadSize) {
  for (const int head_size : {80, 96, 128, 256, 512}) {
    SCOPED_TRACE(head_size);
    const Schedule whole = {{520}};
    const Problem problem = MakeProblem({1, 1, head_size}, whole);
    EXPECT_TRUE(SameBits(Runner(backend(), problem, 1).Run({{255}, {1}, {1}, {257}, {5}, {1}})[0],
                         Runner(backend(), problem, 2).Run(whole)[0]));
  }
}

TEST_P(AttentionInvarianceTest, SharingPagesChangesNoBit) {
  if (GetParam().kind != DeviceKind::kCpu) GTEST_SKIP() << "only the CPU looks for shared pages";
  // Two runs of neighbours that share unequal amounts, around one that shares too little.
  const std::vector<int> shared = {0, 256, 272, 256, 112, 128, 256};
  const Schedule last = {{1, 1, 1, 1, 1, 1, 1}, {1, 1, 1, 0, 1, 1, 2}};
  Schedule apart = {shared, last[0], last[1]};
  apart[0][0] = 280;
  Problem problem = MakeProblem({26, 2, 64}, apart);
  const std::vector<float> sinks = Sinks(26);
  problem.extras.sinks = sinks;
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
TEST_P(AttentionInvarianceTest, DecodeEqualsPrefillFarIntoAContext) {
  const Schedule whole = {{4640}};
  Problem problem = MakeProblem({1, 1, 64}, whole);
  problem.options.window = 600;
  EXPECT_TRUE(SameBits(Runner(backend(), problem, 1).Run({{4096}, {1}, {511}, {1}, {30}, {1}})[0],
                       Runner(backend(), problem, 2).Run(whole)[0]));
}

WEFT_TEST_ON_DEVICES(AttentionInvarianceTest);

}  // namespace
}  // namespace weft::attention_test
