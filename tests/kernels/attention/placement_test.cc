// Caches that share one memory, and tables that free their pages, change no bit.
#include <algorithm>

#include "tests/kernels/attention/fixture.h"

namespace weft::attention_test {
namespace {

class PlacementTest : public AttentionTest {
 protected:
  void ExpectAsWhenKept(std::span<const Problem> layers, const Schedule& schedule, Paging paging) {
    Runner runner(backend(), layers, 1, paging);
    ExpectSameBits(runner.Run(schedule), Runner(backend(), layers, 2).Run(schedule));
  }
};

TEST_P(PlacementTest, APlacedCacheTakesNoMemoryOfItsOwn) {
  KvCacheShape shape = MakeProblem({1, 1, 64}, {{1}}).cache_shape();
  const size_t page_bytes = kPageTokens * shape.bytes_per_token();
  shape.pages = 3;
  const auto memory = backend().CreatePageMemory(shape.pages, page_bytes);
  shape.placement.memory = memory.get();
  EXPECT_EQ(memory->bytes(), shape.pages * page_bytes);
  EXPECT_EQ(backend().CreateKvCache(shape)->bytes(), 0);
}

// Each cache after the first has one layer, so a write beyond either end would harm a neighbour.
TEST_P(PlacementTest, CachesOfDifferentShapesShareTheirPages) {
  const Schedule schedule = {{18, 1}, {1, 16}, {1, 1}};
  std::vector<Problem> layers = {
      MakeProblem({4, 2, 64}, schedule), MakeLatentProblem(SmallLatent(2), schedule),
      MakeProblem({2, 1, 128}, schedule), MakeProblem({1, 1, 80}, schedule),
      MakeProblem({1, 1, 64}, schedule)};
  layers[2].extras.int8_cache = true;
  for (Problem& problem : std::span(layers).subspan(1)) problem.options.layer = 0;
  ExpectAsWhenKept(layers, schedule, Paging::kPlaced);
}

// A table's first page is odd or even, and at the start, the middle or the end of a piece.
TEST_P(PlacementTest, TablesPassOnThePagesThatLeaveTheirWindows) {
  const Schedule schedule = {{35, 3}, {1, 30}, {1, 1}, {95, 1}, {1, 17}, {14, 0}, {1, 1}, {3, 1}};
  std::vector<Problem> layers;
  for (const int window : {20, 0, 1, 20}) {
    layers.push_back(MakeProblem({2, 1, 64}, schedule));
    layers.back().options.window = window;
  }
  layers[3].options.layer = 0;
  layers[3].extras.int8_cache = true;
  ExpectAsWhenKept(layers, schedule, Paging::kPlaced);
}

TEST_P(PlacementTest, ACacheWithItsOwnMemoryMayLackWholePieces) {
  const Schedule schedule = {{300, 5}, {1, 1}, {270, 1}, {1, 50}, {20, 1}, {1, 1}};
  Problem problem = MakeProblem({1, 1, 64}, schedule);
  problem.options.window = 45;
  ExpectAsWhenKept({&problem, 1}, schedule, Paging::kFreed);
}

// A recording names no table's first page.
TEST_P(PlacementTest, RecordedStepsFollowTheTables) {
  const Schedule schedule = {{30, 15}, {1, 1}, {1, 1}, {1, 1}, {17, 1}, {1, 1}};
  std::vector<Problem> layers = {MakeProblem({2, 1, 64}, schedule),
                                 MakeLatentProblem(SmallLatent(1), schedule)};
  layers[0].options.window = 16;
  layers[1].options.layer = 0;
  Runner runner(backend(), layers, 1, Paging::kPlaced);
  runner.RecordSteps();
  ExpectSameBits(runner.Run(schedule), Runner(backend(), layers, 2).Run(schedule));
}

TEST_P(PlacementTest, APrefixIsSharedInAnyTable) {
  if (GetParam().kind != DeviceKind::kCpu) GTEST_SKIP() << "only the CPU looks for shared pages";
  const std::vector<int> shared = {0, 144, 128, 16};
  const Schedule last = {{1, 1, 1, 1}, {1, 2, 1, 1}};
  const Schedule apart = {{150, 144, 128, 16}, last[0], last[1]};
  std::vector<Problem> layers = {MakeProblem({1, 1, 16}, apart), MakeProblem({2, 2, 16}, apart),
                                 MakeLatentProblem(SmallLatent(3), apart)};
  layers[0].options.window = 20;
  for (Problem& problem : layers) {
    for (size_t s = 1; s < shared.size(); ++s) {
      std::copy_n(problem.sequences[0].values.begin(), shared[s] * problem.qkv_columns(),
                  problem.sequences[s].values.begin());
    }
  }
  std::vector<HostMatrix> expected = Runner(backend(), layers, 1).Run(apart);
  for (size_t i = 0; i < expected.size(); ++i) {
    const int skipped = shared[i % shared.size()];
    expected[i] = RowsOf(expected[i], skipped, expected[i].rows - skipped);
  }

  Runner runner(backend(), layers, 2, Paging::kPlaced);
  for (size_t s = 1; s < shared.size(); ++s) runner.Share(s, shared[s]);
  ExpectSameBits(runner.Run({{150}, last[0], last[1]}), expected);
}

WEFT_TEST_ON_DEVICES(PlacementTest);

}  // namespace
}  // namespace weft::attention_test
