// Forces each tile on the experts' matmuls, and checks the plans that serve them.
#include <gtest/gtest.h>

#include <optional>
#include <tuple>
#include <vector>

#include "kernels/cuda/experts/experts.h"
#include "tests/kernels/compare.h"
#include "tests/kernels/cuda_matmul/context_test.h"
#include "tests/kernels/cuda_matmul/formats.h"

namespace weft::cuda {
namespace {

// The first matmul has two pieces, and the second a whole narrow tile and a ragged one.
constexpr int kExperts = 4;
constexpr int kInputs = 288;
constexpr int kWidth = 32;
constexpr int kOutputs = 135;
constexpr int kRows = 91;

class RoutedMatmulTest : public ContextTest<std::tuple<DType, Format>> {
 protected:
  static DType dtype() { return std::get<0>(GetParam()); }

  // If they are integers, every other expert has an input order.
  LinearWeights MakeLayer(int expert, int inputs, int outputs, Activation activation) {
    return {RandomMatrix(random_, std::get<1>(GetParam()), dtype(),
                         {inputs, outputs, 0, 64, false, expert % 2 == 1}),
            random_.Floats(outputs, -1, 1), activation, 2};
  }

  HostMatrix Run(Experts& experts, int tile, const PackedExperts& layer, const HostMatrix& logits,
                 const HostMatrix& in) {
    const DeviceBuffer scores(*context_, DType::kF32, in.rows, kExperts);
    const DeviceBuffer from(*context_, dtype(), in.rows, kInputs);
    const DeviceBuffer to(*context_, DType::kF32, in.rows, kOutputs);
    Upload(*context_, logits.values, scores.tensor());
    Upload(*context_, in.values, from.tensor());
    experts.Run(tile, layer, {scores.tensor(), from.tensor(), to.tensor()});
    HostMatrix out = OnHost(to);
    EXPECT_EQ(context_->failure(), std::nullopt);
    return out;
  }

  Random random_{5};
};

// Expert 1 gets every row, and so more than a tile, and expert 2 gets none. One Experts serves all
// the runs, so each must leave its counts ready for the next.
TEST_P(RoutedMatmulTest, EveryTileGivesTheSameBits) {
  ExpertWeights weights{{.chosen = 2, .gains = random_.Floats(kExperts, 0.5f, 2)}};
  for (int expert = 0; expert < kExperts; ++expert) {
    weights.up.push_back(MakeLayer(expert, kInputs, 2 * kWidth, Activation::kClampedGate));
    weights.down.push_back(MakeLayer(expert, kWidth, kOutputs, Activation::kNone));
  }
  const PackedExperts layer(*context_, weights, dtype());
  ASSERT_EQ(layer.up().matrix().pieces(), 2);
  const HostMatrix in = random_.Values(kRows, kInputs, dtype());
  HostMatrix logits = random_.Values(kRows, kExperts);
  for (int row = 0; row < kRows; ++row) {
    logits[row][1] = 1.5f;
    logits[row][2] = -2;
  }
  const DeviceInfo& device = context_->device();
  std::vector<int> tiles;
  ExpertScratchSize size;
  for (int tile = 0; tile < kTileCount; ++tile) {
    if (!CanRun(device, {tile}, layer.up().matrix())) continue;
    tiles.push_back(tile);
    size.Include(device, tile, layer, kRows);
  }
  ASSERT_GE(tiles.size(), device.capability == 90 ? 5 : 3);
  Experts experts(*context_, size);

  const HostMatrix expected = Run(experts, 2, layer, logits, in);
  // Results are near 1, and an expert's inner values and weights are rounded to 16 bits.
  EXPECT_TRUE(Near(expected, reference::Experts(weights, logits, in),
                   [](int, int) { return 16 * Roundoff(dtype()); }));
  for (const int tile : tiles) {
    const int rows = kTiles[tile].tokens + 2;
    const auto last = [&](const HostMatrix& all) { return RowsOf(all, kRows - rows, rows); };
    EXPECT_TRUE(SameBits(Run(experts, tile, layer, last(logits), last(in)), last(expected)))
        << Describe(layer.up(), {tile});
  }
}

// The plain matmuls' tests pair every format with both types.
INSTANTIATE_TEST_SUITE_P(On, RoutedMatmulTest,
                         testing::Values(std::tuple(DType::kF16, Format::kInt4),
                                         std::tuple(DType::kBF16, Format::kDense),
                                         std::tuple(DType::kF16, Format::kFp8),
                                         std::tuple(DType::kBF16, Format::kMxFp4),
                                         std::tuple(DType::kF16, Format::kQ5_0)));

TEST(RoutedGridTest, HasABlockForEveryRunOfAnyRouting) {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int experts = 1 + random.Below(20);
    const PackedMatrix matrix{.experts = experts, .chosen = 1 + random.Below(experts)};
    const int rows = 1 + random.Below(40);
    const int favoured = matrix.chosen + random.Below(experts - matrix.chosen + 1);
    std::vector<int> counts(experts);
    for (int row = 0; row < rows; ++row) {
      const std::vector<int32_t> order = random.Permutation(favoured);
      for (int i = 0; i < matrix.chosen; ++i) ++counts[order[i]];
    }
    int runs = 0;
    for (const int count : counts) runs += CeilDiv(count, kTiles[0].tokens);
    const int blocks = static_cast<int>(GridOf({0}, matrix, rows).x);
    EXPECT_GE(blocks, runs);
    if (rows == 1) {
      EXPECT_EQ(blocks, runs);
    }
  }
}

}  // namespace
}  // namespace weft::cuda
