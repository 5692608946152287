// However a sequence's state is stored and taken up again, its rows keep the bits that they have
// when it runs alone and in one piece.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/cpu/page_memory.h"
#include "tests/kernels/compare.h"
#include "tests/kernels/delta/runner.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft::delta_test {
namespace {

constexpr DeltaShape kShape{1, 2, 32, 32};
constexpr int kRows = 20;

class DeltaStatesTest : public DeviceTest {
 protected:
  // The sequences have their first `common` rows in common.
  static Problem Make(int sequences, int common = 0, const DeltaShape& shape = kShape) {
    Problem problem = RandomProblem(shape, GetParam().activations, std::vector(sequences, kRows));
    for (Sequence& sequence : std::span(problem.sequences).subspan(1)) {
      for (int row = 0; row < common; ++row) {
        std::ranges::copy(problem.sequences[0].qkvz[row], sequence.qkvz[row].begin());
        std::ranges::copy(problem.sequences[0].gates[row], sequence.gates[row].begin());
      }
    }
    return problem;
  }

  // Gives each sequence's rows, and stores nothing.
  static std::vector<HostMatrix> Alone(Runner& runner, int sequences, int layer = 0) {
    std::vector<HostMatrix> results(sequences);
    for (int s = 0; s < sequences; ++s) results[s] = runner.RunOne({s, 0, kRows}, layer);
    return results;
  }

  static void ExpectStep(Runner& runner, const std::vector<HostMatrix>& alone,
                         const std::vector<Chunk>& chunks, int layer = 0) {
    const std::vector<HostMatrix> results = runner.Run(chunks, layer);
    for (size_t i = 0; i < chunks.size(); ++i) {
      const Chunk& chunk = chunks[i];
      EXPECT_TRUE(SameBits(results[i], RowsOf(alone[chunk.sequence], chunk.first_row, chunk.rows)))
          << "sequence " << chunk.sequence << " from row " << chunk.first_row;
    }
  }
};

TEST_P(DeltaStatesTest, CutsChangeNoBit) {
  // The second one's last inputs run on from one cell into the next.
  for (const DeltaShape& shape : {DeltaShape{1, 1, 128, 32}, {4, 4, 32, 32}}) {
    const Problem problem = Make(1, 0, shape);
    Runner runner(backend(), problem);
    const std::vector<HostMatrix> alone = Alone(runner, 1);
    for (const std::vector<int>& cuts : {std::vector{1, 1, 1, 1, 2, 3, 4, 7}, {2, 17, 1}}) {
      int row = 0;
      for (const int rows : cuts) {
        ExpectStep(runner, alone, {InPlace(0, row, rows)});
        row += rows;
      }
    }
  }
}

TEST_P(DeltaStatesTest, BatchesThreadsAndPagesChangeNoBit) {
  constexpr int kSequences = 4;
  const Problem problem = Make(kSequences);
  Runner first(backend(), problem);
  const std::vector<HostMatrix> alone = Alone(first, kSequences);
  Random random(3);
  for (const int threads : {1, 5}) {
    const auto other = OpenAnother(threads);
    Runner runner(*other, problem, /*page_cells=*/threads);
    for (std::vector done(kSequences, 0); std::ranges::min(done) < kRows;) {
      std::vector<Chunk> chunks;
      for (const int s : random.Permutation(kSequences)) {
        const int rows = std::min(random.Below(2) == 0 ? 1 : random.Below(13), kRows - done[s]);
        if (rows > 0) chunks.push_back(InPlace(s, done[s], rows));
        done[s] += rows;
      }
      if (!chunks.empty()) ExpectStep(runner, alone, chunks);
    }
  }
}

TEST_P(DeltaStatesTest, StoresTwice) {
  const Problem problem = Make(1);
  Runner runner(backend(), problem);
  const std::vector<HostMatrix> alone = Alone(runner, 1);
  const auto expect_states = [&](int32_t first, int first_rows, int32_t second, int second_rows) {
    ExpectStep(runner, alone, {{0, first_rows, 4, first}, {0, second_rows, 4, second}});
  };
  ExpectStep(runner, alone, {{0, 0, 6, kNone, {{{1, 1}, {0, 6}}}}});
  expect_states(1, 1, 0, 6);
  // The second store is over the start, and then the first is.
  ExpectStep(runner, alone, {{0, 6, 3, 0, {{{2, 2}, {0, 3}}}}});
  expect_states(2, 8, 0, 9);
  ExpectStep(runner, alone, {{0, 9, 7, 0, {{{0, 1}, {3, 5}}}}});
  expect_states(0, 10, 3, 14);
}

TEST_P(DeltaStatesTest, RowsAfterTheLastStoreLeaveNoTrace) {
  const Problem problem = Make(2, /*common=*/8);
  Runner runner(backend(), problem);
  const std::vector<HostMatrix> alone = Alone(runner, 2);
  ExpectStep(runner, alone, {{1, 0, 12, kNone, {{{0, 7}}}}});
  ExpectStep(runner, alone, {{1, 7, 5, 0}});
  ExpectStep(runner, alone, {{1, 7, 5, 0, {{{}, {0, 1}}}}});
  ExpectStep(runner, alone, {InPlace(0, 8, 6)});
}

TEST_P(DeltaStatesTest, SeveralSequencesStartFromOneSnapshot) {
  const Problem problem = Make(3, /*common=*/9);
  Runner runner(backend(), problem);
  const std::vector<HostMatrix> alone = Alone(runner, 3);
  ExpectStep(runner, alone, {{0, 0, 9, kNone, {{{4, 9}}}}});
  ExpectStep(runner, alone, {{0, 9, 1, 4, {{{0, 1}}}}, {1, 9, 6, 4, {{{1, 6}}}}, {2, 9, 2, 4}});
  ExpectStep(runner, alone, {InPlace(0, 10, 4), InPlace(1, 15, 4), {2, 9, 4, 4}});
}

TEST_P(DeltaStatesTest, LayersShareAState) {
  std::vector<Problem> layers;
  for (const int seed : {1, 2, 3}) {
    layers.push_back(RandomProblem(kShape, GetParam().activations, std::array{kRows, kRows}, seed));
  }
  // A layer has three cells, so pages end within layers and layers within pages.
  Runner runner(backend(), layers, /*page_cells=*/2);
  std::vector<std::vector<HostMatrix>> alone(layers.size());
  for (const int layer : {0, 1, 2}) alone[layer] = Alone(runner, 2, layer);
  for (const int row : {0, 5}) {
    for (const int layer : {2, 0, 1}) {
      ExpectStep(runner, alone[layer], {InPlace(0, row, 5), InPlace(1, row, 5)}, layer);
    }
  }
}

TEST_P(DeltaStatesTest, AFaultShowsInItsOwnSequenceAndInNoOther) {
  Problem problem = Make(3);
  Runner runner(backend(), problem);
  const std::vector<HostMatrix> alone = Alone(runner, 3);
  const std::span<float> qkvz = problem.sequences[1].qkvz[3];
  const std::span<float> gates = problem.sequences[1].gates[3];
  const std::pair<float*, float> faults[] = {{&qkvz[0], kNan},
                                             {&qkvz[kShape.keys()], kInfinity},
                                             {&qkvz[kShape.convolved() - 1], kNan},
                                             {&qkvz[kShape.convolved()], kInfinity},
                                             {&gates.front(), kNan},
                                             {&gates.back(), kNan}};
  for (const auto& [place, fault] : faults) {
    const float sound = std::exchange(*place, fault);
    const std::vector<HostMatrix> results =
        runner.Run({InPlace(0, 0, 2), InPlace(1, 0, 4), InPlace(2, 0, 2)});
    EXPECT_TRUE(SameBits(results[0], RowsOf(alone[0], 0, 2)));
    EXPECT_TRUE(SameBits(RowsOf(results[1], 0, 3), RowsOf(alone[1], 0, 3)));
    EXPECT_TRUE(SameBits(results[2], RowsOf(alone[2], 0, 2)));
    EXPECT_FALSE(std::ranges::all_of(results[1][3], [](float x) { return std::isfinite(x); }));
    ExpectStep(runner, alone, {InPlace(0, 2, 1), InPlace(2, 2, 1)});
    *place = sound;
  }
}

WEFT_TEST_ON_DEVICES(DeltaStatesTest);

// Only the CPU's pages can be read from outside.
class DeltaPagesTest : public testing::Test {
 protected:
  static const cpu::HostPages& PagesOf(const Runner& runner) {
    return static_cast<const cpu::HostPages&>(runner.memory());
  }

  std::unique_ptr<Backend> backend_ = OpenCpuBackend(SupportedInstructionSets()[0], 2);
};

TEST_F(DeltaPagesTest, TouchesOnlyItsLayersCellsInTheStoredState) {
  constexpr int kPageCells = 2;
  constexpr std::byte kMark{0x5A};
  const std::vector layers(3, RandomProblem(kShape, DType::kF32, std::array{kRows}));
  Runner runner(*backend_, layers, kPageCells);
  const cpu::HostPages& pages = PagesOf(runner);
  const std::span all(pages.Page(0), pages.bytes());
  std::ranges::fill(all, kMark);
  runner.RunOne({0, 0, kRows, kNone, {{{2, 9}}}}, /*layer=*/1);
  for (int cell = kShape.cells(); cell < 2 * kShape.cells(); ++cell) {
    std::byte* page = pages.Page(runner.PagesOf(2)[cell / kPageCells]);
    const std::span bytes(page + cell % kPageCells * kShape.cell_bytes(), kShape.cell_bytes());
    EXPECT_LT(std::ranges::count(bytes, kMark), std::ssize(bytes));
    std::ranges::fill(bytes, kMark);
  }
  EXPECT_EQ(std::ranges::count(all, kMark), std::ssize(all));
}

TEST_F(DeltaPagesTest, AStateFadesToZeroWithoutSubnormals) {
  Problem problem = RandomProblem(kShape, DType::kF32, std::array{Runner::kMostRows});
  problem.weights.decay_rates = {3, 3};
  Sequence& sequence = problem.sequences[0];
  for (int row = 4; row < sequence.qkvz.rows; ++row) std::ranges::fill(sequence.qkvz[row], 0.0f);
  Runner runner(*backend_, problem);
  const std::span matrices(reinterpret_cast<float*>(PagesOf(runner).Page(runner.PagesOf(0)[0])),
                           size_t{1} * kShape.key_size * kShape.values());
  for (int row = 0; row < sequence.qkvz.rows; ++row) {
    runner.RunOne(InPlace(0, row, 1));
    ASSERT_TRUE(std::ranges::none_of(matrices, [](float x) {
      return std::fpclassify(x) == FP_SUBNORMAL;
    })) << row;
  }
  EXPECT_EQ(std::ranges::count(matrices, 0.0f), std::ssize(matrices));
  // The caller's own arithmetic keeps them.
  volatile float least = std::numeric_limits<float>::min();
  EXPECT_GT(least / 2, 0);
}

}  // namespace
}  // namespace weft::delta_test
