// A matmul that norms its own inputs, against the same two operations in two launches.
#include <gtest/gtest.h>

#include <optional>
#include <utility>

#include "kernels/cuda/buffer.h"
#include "kernels/cuda/matmul/matmul.h"
#include "tests/kernels/compare.h"
#include "tests/kernels/cuda_matmul/context_test.h"
#include "tests/support/random.h"

namespace weft::cuda {
namespace {

class InputNormTest : public ContextTest<DType> {
 protected:
  // One Matmul serves both sizes, so each launch must leave its counts ready for the next.
  void ExpectSameBits(MatmulPlan plan, const PackedLinear& layer, NormKind kind, int most_rows) {
    const int width = layer.inputs();
    const DeviceNorm norm(*context_, {kind, 1e-5f, random_.Floats(width, 0.5f, 2),
                                      random_.Floats(kind == NormKind::kLayer ? width : 0, -1, 1)});
    MatmulScratchSize size;
    size.Include(plan, layer, most_rows);
    Matmul matmul(*context_, size);
    for (const int rows : {1, most_rows}) {
      const DeviceBuffer from(*context_, DType::kF32, rows, width);
      Upload(*context_, random_.Values(rows, width).values, from.tensor());
      const auto run = [&](bool inside) {
        const DeviceBuffer in(*context_, GetParam(), rows, width);
        const DeviceBuffer out(*context_, DType::kF32, rows, layer.outputs());
        context_->Fill(in.tensor().data, 0xFF, in.bytes());
        const PendingNorm pending{&norm, from.tensor(), in.tensor()};
        if (!inside) pending.Run(*context_);
        matmul.Run(plan, layer, in.tensor(), out.tensor(), Combine::kStore,
                   inside ? std::optional(pending) : std::nullopt);
        return std::pair(OnHost(in), OnHost(out));
      };
      const auto [normed, product] = run(/*inside=*/true);
      const auto [expected_normed, expected_product] = run(/*inside=*/false);
      ASSERT_EQ(context_->failure(), std::nullopt);
      EXPECT_TRUE(SameBits(normed, expected_normed)) << Describe(layer, plan) << ", " << rows;
      EXPECT_TRUE(SameBits(product, expected_product)) << Describe(layer, plan) << ", " << rows;
    }
  }

  Random random_{3};
};

TEST_P(InputNormTest, EveryPlanGivesTheBitsOfTwoLaunches) {
  // One piece, and then two.
  for (const int inputs : {128, 288}) {
    const PackedLinear layer(*context_, {random_.Quantized({inputs, 288, 4, 32})}, GetParam());
    for (int tile = 0; tile < kTileCount; ++tile) {
      const MatmulPlan plan{tile, /*split=*/layer.matrix().pieces() > 1};
      if (CanRun(context_->device(), plan, layer.matrix())) {
        ExpectSameBits(plan, layer, NormKind::kRms, 10);
      }
    }
  }
}

// The row is longer than what the threads hold at once.
TEST_P(InputNormTest, EveryKindOfNormGivesTheBitsOfTwoLaunches) {
  const PackedLinear layer(*context_, {random_.Dense(4104, 32, GetParam())}, GetParam());
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer, NormKind::kNone}) {
    ExpectSameBits({0, /*split=*/true}, layer, kind, 3);
  }
}

INSTANTIATE_TEST_SUITE_P(On, InputNormTest, testing::Values(DType::kF16, DType::kBF16));

}  // namespace
}  // namespace weft::cuda
