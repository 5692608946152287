// Gated DeltaNet against the reference.
#include <algorithm>
#include <cmath>

#include "tests/kernels/compare.h"
#include "tests/kernels/delta/runner.h"
#include "tests/support/devices.h"

namespace weft::delta_test {
namespace {

// S'q before the norm and the gate.
HostMatrix BareResults(DeltaWeights weights, Sequence sequence) {
  constexpr float kOpen = 64;  // It is its own SiLU.
  const DeltaShape& shape = weights.shape;
  weights.norm = {NormKind::kNone, 0, std::vector(shape.value_size, 1 / kOpen)};
  for (int row = 0; row < sequence.qkvz.rows; ++row) {
    std::ranges::fill(sequence.qkvz[row].subspan(shape.convolved()), kOpen);
  }
  return reference::DeltaRule(weights, sequence.qkvz, sequence.gates);
}

// A token's update never enlarges an error in S, so errors only add. Measured by the largest S'q of
// its head, each one is off by no more than:
//  - a rounding to `dtype` for each of q, k, v and itself, which a back end may keep in that type;
//  - a rounding in f32 for each of its terms;
//  - the error of one exponential, 2^-22, for each token that has decayed it.
// The norm divides that by the row's spread, which is itself off by as much.
HostMatrix Tolerances(const DeltaWeights& weights, const Sequence& sequence, DType dtype) {
  const DeltaShape& shape = weights.shape;
  const HostMatrix bare = BareResults(weights, sequence);
  HostMatrix tolerances(bare.rows, bare.columns);
  for (int first = 0; first < shape.values(); first += shape.value_size) {
    const auto head = [&](int row) { return bare[row].subspan(first, shape.value_size); };
    float largest = 0;
    for (int row = 0; row < bare.rows; ++row) {
      for (const float x : head(row)) largest = std::max(largest, std::abs(x));
    }
    for (int row = 0; row < bare.rows; ++row) {
      const double error =
          largest * (4 * Roundoff(dtype) + shape.key_size * 0x1p-24 + (row + 1) * 0x1p-22);
      double variance = weights.norm.epsilon;
      for (const double x : head(row)) variance += x * x / shape.value_size;
      const double spread = std::sqrt(variance);
      for (int c = 0; c < shape.value_size; ++c) {
        const double z = sequence.qkvz[row][shape.convolved() + first + c];
        const double gain = std::abs(weights.norm.scale[c] * z / (1 + std::exp(-z)));
        const double normed = std::abs(head(row)[c]) / spread;
        // The result is rounded too, and f16 steps by 2^-24.
        tolerances[row][first + c] =
            gain * (error / spread * (1 + normed) + Roundoff(dtype) * normed) + 0x1p-25;
      }
    }
  }
  return tolerances;
}

class DeltaValuesTest : public DeviceTest {
 protected:
  static Problem Make(const DeltaShape& shape, int rows) {
    return RandomProblem(shape, GetParam().activations, std::array{rows});
  }

  // The last two rows are decoded, so the stored state counts too.
  void ExpectNearReference(const Problem& problem) {
    const Sequence& sequence = problem.sequences[0];
    const HostMatrix expected =
        reference::DeltaRule(problem.weights, sequence.qkvz, sequence.gates);
    const HostMatrix tolerances = Tolerances(problem.weights, sequence, GetParam().activations);
    Runner runner(backend(), problem);
    for (int first = 0, rows = 0; first < expected.rows; first += rows) {
      rows = std::clamp(expected.rows - 2 - first, 1, Runner::kMostRows);
      EXPECT_TRUE(Near(runner.RunOne(InPlace(0, first, rows)), RowsOf(expected, first, rows),
                       [&](int i, int c) { return tolerances[first + i][c]; }))
          << "from row " << first;
    }
  }
};

TEST_P(DeltaValuesTest, MatchesTheReference) {
  for (const DeltaShape& shape :
       {DeltaShape{2, 4, 32, 32}, {1, 3, 64, 32}, {2, 2, 32, 64}, {2, 6, 128, 128}}) {
    SCOPED_TRACE(testing::Message() << shape.key_size << " by " << shape.value_size);
    ASSERT_EQ(backend().RefusesDelta(shape), std::nullopt);
    ExpectNearReference(Make(shape, 21));
  }
}

TEST_P(DeltaValuesTest, ValueHeadsMayAlternateBetweenKeyHeads) {
  Problem problem = Make({2, 6, 32, 64}, 7);
  problem.weights.alternates_key_heads = true;
  ExpectNearReference(problem);
}

TEST_P(DeltaValuesTest, RunsAnUnusualSizeOrNamesIt) {
  for (const DeltaShape& shape : {DeltaShape{1, 2, 96, 160}, {1, 1, 512, 32}, {1, 1, 32, 512}}) {
    if (!backend().RefusesDelta(shape)) ExpectNearReference(Make(shape, 12));
  }
  for (const int size : {48, 4096}) {
    for (const DeltaShape& shape : {DeltaShape{1, 1, size, 32}, {1, 1, 32, size}}) {
      const std::string reason = backend().RefusesDelta(shape).value_or("");
      EXPECT_NE(reason.find(std::to_string(size)), std::string::npos) << reason;
    }
  }
}

TEST_P(DeltaValuesTest, RemembersForLong) {
  Problem problem = Make({1, 2, 32, 32}, 150);
  problem.weights.decay_rates = {0, 1e-3};
  ExpectNearReference(problem);
}

TEST_P(DeltaValuesTest, TakesExtremeGates) {
  constexpr float kGates[] = {-1e30, -200, -30, 0, 30, 200, 1e30};
  Problem problem = Make({1, 3, 32, 32}, 49);
  problem.weights.decay_rates = {1e-2, 16, 0};
  HostMatrix& gates = problem.sequences[0].gates;
  for (int row = 0; row < gates.rows; ++row) {
    std::ranges::fill(gates[row].first(3), kGates[row % 7]);
    std::ranges::fill(gates[row].last(3), kGates[row / 7]);
  }
  ExpectNearReference(problem);
}

// log(1 + exp(x)), taken as it is written, would lose most of such a step.
TEST_P(DeltaValuesTest, ASmallStepCountsUnderALargeRate) {
  Problem problem = Make({1, 2, 32, 32}, 21);
  problem.weights.decay_rates = {1e4, 1e7};
  problem.weights.step_biases = {-11, -18};
  ExpectNearReference(problem);
}

TEST_P(DeltaValuesTest, TakesSilentAndLoudRows) {
  Problem problem = Make({1, 2, 32, 32}, 21);
  HostMatrix& qkvz = problem.sequences[0].qkvz;
  const int keys = problem.weights.shape.keys();
  for (int row = 0; row < 5; ++row) std::ranges::fill(qkvz[row], 0.0f);
  for (int row = 10; row < 15; ++row) {
    for (float& x : qkvz[row].first(keys + keys)) x *= 1024;
  }
  ExpectNearReference(problem);
}

WEFT_TEST_ON_DEVICES(DeltaValuesTest);

}  // namespace
}  // namespace weft::delta_test
