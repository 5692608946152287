// The tests that all back ends share reach only the plans that their small shapes call for. These
// force every plan.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <optional>
#include <tuple>
#include <vector>

#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/matmul/tiles.h"
#include "kernels/half.h"
#include "tests/kernels/compare.h"
#include "tests/support/random.h"

namespace weft::cuda {
namespace {

// Three pieces, the last of them short and padded; groups that straddle pieces and stages.
constexpr int kInputs = 608;
constexpr int kOutputs = 150;
constexpr int kGroupSize = 96;
constexpr int kRows = 67;

class MatmulPlanTest : public testing::TestWithParam<std::tuple<DType, int>> {
 protected:
  void SetUp() override {
    cudaDeviceProp device{};
    if (cudaGetDeviceProperties(&device, 0) != cudaSuccess) {
      ASSERT_EQ(std::getenv("WEFT_TEST_REQUIRE_CUDA"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "there is no GPU";
    }
    context_.emplace(DeviceInfo{.multiprocessors = device.multiProcessorCount,
                                .shared_bytes_per_block = device.sharedMemPerBlockOptin});
  }

  static DType dtype() { return std::get<0>(GetParam()); }
  static int bits() { return std::get<1>(GetParam()); }

  // Multiplies by 2^exponent.
  LinearWeights MakeWeights(int exponent = 0) {
    if (bits() == kDenseBits) return {random_.Dense(kInputs, kOutputs, dtype())};
    QuantizedMatrix matrix = random_.Quantized({kInputs, kOutputs, bits(), kGroupSize, false});
    for (float& scale : matrix.scales) scale = std::ldexp(scale, exponent);
    return {matrix};
  }

  // Runs twice, since a split plan must leave its counts ready for the next launch.
  HostMatrix Multiply(MatmulPlan plan, const PackedLinear& layer, const HostMatrix& in) {
    std::vector<uint16_t> halves(in.values.size());
    for (size_t i = 0; i < halves.size(); ++i) StoreFloat(in.values[i], halves.data(), dtype(), i);
    HostMatrix out(in.rows, kOutputs);
    const Memory in_memory = Memory::CopyOf(*context_, halves, "inputs");
    const Memory out_memory = Memory::CopyOf(*context_, out.values, "outputs");
    MatmulScratchSize size;
    size.Include(plan, layer, in.rows);
    Matmul matmul(*context_, size);
    for (const Combine combine : {Combine::kStore, Combine::kAdd}) {
      matmul.Run(plan, layer, {in_memory.as<void>(), dtype(), in.rows, kInputs, kInputs},
                 {out_memory.as<void>(), DType::kF32, in.rows, kOutputs, kOutputs}, combine);
    }
    context_->CopyToHost(out.values.data(), out_memory.as<void>(), out_memory.bytes());
    EXPECT_EQ(context_->failure(), std::nullopt);
    for (float& value : out.values) value /= 2;
    return out;
  }

  // A scale and its product are each rounded once, and an f32 addition may be truncated.
  static testing::AssertionResult MatchesReference(const HostMatrix& out,
                                                   const LinearWeights& weights,
                                                   const HostMatrix& in) {
    const HostMatrix matrix = reference::Dequantize(weights.matrix);
    return Near(out, reference::Linear(weights, in), [&](int row, int column) {
      double magnitude = 0;
      for (int k = 0; k < kInputs; ++k) magnitude += std::abs(in[row][k] * matrix[column][k]);
      return magnitude * (2 * Roundoff(dtype()) + kInputs * 0x1p-23);
    });
  }

  Random random_{7};
  std::optional<Context> context_;
};

TEST_P(MatmulPlanTest, EveryPlanGivesTheSameBits) {
  const LinearWeights weights = MakeWeights();
  const PackedLinear layer(*context_, weights, dtype());
  ASSERT_EQ(layer.matrix().pieces(), 3);
  const HostMatrix in = random_.Values(kRows, kInputs, dtype());
  const HostMatrix expected = Multiply({kTileCount - 1, false}, layer, in);
  EXPECT_TRUE(MatchesReference(RowsOf(expected, kRows - 4, 4), weights, RowsOf(in, kRows - 4, 4)));

  for (int tile = 0; tile < kTileCount; ++tile) {
    // A full tile and a ragged one, with each row in another place than before.
    const int rows = TileAt(bits(), tile).tokens + 2;
    for (const bool split : {false, true}) {
      EXPECT_TRUE(SameBits(Multiply({tile, split}, layer, RowsOf(in, kRows - rows, rows)),
                           RowsOf(expected, kRows - rows, rows)))
          << Describe(layer, {tile, split});
    }
  }
}

TEST_P(MatmulPlanTest, ScalesOutsideTheRangeOfF16KeepTheirPrecision) {
  const HostMatrix in = random_.Values(1, kInputs, dtype());
  for (const int exponent : {-30, 30}) {
    const LinearWeights weights = MakeWeights(exponent);
    EXPECT_TRUE(
        MatchesReference(Multiply({}, PackedLinear(*context_, weights, dtype()), in), weights, in));
  }
}

TEST_P(MatmulPlanTest, OutputsInF16Saturate) {
  LinearWeights weights = MakeWeights();
  weights.bias = {0x1p20f, -0x1p20f, kNan};
  weights.bias.resize(kOutputs);
  const PackedLinear layer(*context_, weights, dtype());
  const Memory in = Memory::Zeroed(*context_, kInputs * sizeof(uint16_t), "inputs");
  const Memory out = Memory::Zeroed(*context_, kOutputs * sizeof(uint16_t), "outputs");
  Matmul(*context_, {})
      .Run({}, layer, {in.as<void>(), dtype(), 1, kInputs, kInputs},
           {out.as<void>(), dtype(), 1, kOutputs, kOutputs}, Combine::kStore);
  std::vector<uint16_t> halves(kOutputs);
  context_->CopyToHost(halves.data(), out.as<void>(), out.bytes());

  const float largest = dtype() == DType::kF16 ? 65504 : 0x1p20f;
  EXPECT_EQ(LoadFloat(halves.data(), dtype(), 0), largest);
  EXPECT_EQ(LoadFloat(halves.data(), dtype(), 1), -largest);
  EXPECT_TRUE(std::isnan(LoadFloat(halves.data(), dtype(), 2)));
}

INSTANTIATE_TEST_SUITE_P(On, MatmulPlanTest,
                         testing::Combine(testing::Values(DType::kF16, DType::kBF16),
                                          testing::Values(4, 8, kDenseBits)));

}  // namespace
}  // namespace weft::cuda
