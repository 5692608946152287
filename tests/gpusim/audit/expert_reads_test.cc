// Which experts' bytes a recorded step of decoding reads, and how often.
#include <gtest/gtest.h>

#include <utility>
#include <vector>

#include "tests/gpusim/audit/measure.h"
#include "tests/support/random.h"

namespace weft::gpusim {
namespace {

// Both matmuls are whole tiles, and the first has two pieces.
constexpr int kExperts = 24;
constexpr int kInputs = 384;
constexpr int kWidth = 64;
constexpr int kOutputs = 128;

TEST(ExpertReadsTest, DecodingReadsEachChosenExpertOnceAndNoOther) {
  Random random(1);
  const Routing routing{.chosen = 2, .gains = std::vector<float>(kExperts, 1)};
  // All real rows share expert 5, and those that pad the step would choose two more.
  const auto logits_for = [&](int rows, int real_rows) {
    HostMatrix logits = random.Values(rows, kExperts);
    for (int row = 0; row < rows; ++row) {
      logits[row][0] = logits[row][1] = row < real_rows ? -2 : 3;
      logits[row][5] = 2;
    }
    return logits;
  };
  const std::pair<Matrix, Matrix> formats[] = {
      {random.Quantized({kInputs, 2 * kWidth}), random.Dense(kWidth, kOutputs, DType::kF16)},
      {random.Minifloats(kInputs, 2 * kWidth, Minifloat::kFp8),
       random.Minifloats(kWidth, kOutputs, Minifloat::kMxFp4)}};
  for (const auto& [up, down] : formats) {
    const auto backend = OpenH100(DType::kF16);
    const auto layer = backend->Load(
        ExpertWeights{routing, std::vector(kExperts, LinearWeights{up, {}, Activation::kSiluGate}),
                      std::vector(kExperts, LinearWeights{down})});
    for (const auto& [rows, sequences] : {std::pair{1, 1}, {4, 3}, {32, 27}}) {
      SCOPED_TRACE(testing::Message() << sequences << " sequences");
      const HostMatrix logits = logits_for(rows, sequences);
      const ExpertReads reads = MeasureExperts(*backend, *layer, logits, sequences);
      const int chosen = CountChosen(routing, logits, sequences);
      EXPECT_EQ(reads.touched, chosen);
      EXPECT_EQ(reads.read, chosen);
      EXPECT_EQ(reads.launches, 5);
    }
  }
}

}  // namespace
}  // namespace weft::gpusim
