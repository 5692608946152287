// The tests that all back ends share reach only the plans that their small shapes call for. These
// force every plan.
#include <gtest/gtest.h>

#include <cmath>
#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/matmul/plans.h"
#include "kernels/half.h"
#include "tests/kernels/compare.h"
#include "tests/kernels/cuda_matmul/context_test.h"
#include "tests/kernels/cuda_matmul/formats.h"
#include "tests/support/random.h"

namespace weft::cuda {
namespace {

// Three pieces, the last of them short and padded; groups that straddle pieces and stages; more
// stages than any ring has; a whole narrow tile and a ragged one.
constexpr int kInputs = 608;
constexpr int kOutputs = 150;
constexpr int kGroupSize = 96;
constexpr int kRows = 131;

class MatmulPlanTest : public ContextTest<std::tuple<DType, Format>> {
 protected:
  static DType dtype() { return std::get<0>(GetParam()); }
  static Format format() { return std::get<1>(GetParam()); }
  static int inputs() { return InputsFor(format(), kInputs); }
  static bool HasFewTiles() { return format() >= Format::kFp8; }
  // How often a weight is rounded: an integer's scale is too.
  static int Roundings() { return format() >= Format::kQ4_1 ? 1 : HasFewTiles() ? 0 : 2; }

  LinearWeights MakeWeights(int rows = inputs(), int outputs = kOutputs,
                            int group_size = kGroupSize, bool shuffled = false) {
    return {
        RandomMatrix(random_, format(), dtype(), {rows, outputs, 0, group_size, false, shuffled})};
  }

  // Adds to zeros. A split plan runs once before that, since it must leave its counts ready for the
  // next launch.
  HostMatrix Multiply(MatmulPlan plan, const PackedLinear& layer, const HostMatrix& in) {
    std::vector<uint16_t> halves(in.values.size());
    for (size_t i = 0; i < halves.size(); ++i) StoreFloat(in.values[i], halves.data(), dtype(), i);
    HostMatrix out(in.rows, layer.outputs());
    const Memory in_memory = Memory::CopyOf(*context_, halves, "inputs");
    const Memory out_memory = Memory::CopyOf(*context_, out.values, "outputs");
    MatmulScratchSize size;
    size.Include(plan, layer, in.rows);
    Matmul matmul(*context_, size);
    const auto run = [&](int rows) {
      matmul.Run(plan, layer, {in_memory.as<void>(), dtype(), rows, in.columns, in.columns},
                 {out_memory.as<void>(), DType::kF32, rows, out.columns, out.columns},
                 Combine::kAdd);
    };
    if (plan.split) {
      run(1);
      context_->Fill(out_memory.as<void>(), 0, out_memory.bytes());
    }
    run(in.rows);
    context_->CopyToHost(out.values.data(), out_memory.as<void>(), out_memory.bytes());
    EXPECT_EQ(context_->failure(), std::nullopt);
    return out;
  }

  // Each plan gets a full tile of rows and a ragged one, with each row in another place than in
  // `expected`. Returns how many plans there are.
  int ExpectEveryPlanGives(const HostMatrix& expected, const PackedLinear& layer,
                           const HostMatrix& in) {
    int plans = 0;
    for (int tile = 0; tile < kTileCount; ++tile) {
      const int rows = kTiles[tile].tokens + 2;
      for (const MatmulPlan plan : {MatmulPlan{tile, false}, MatmulPlan{tile, true, false}}) {
        if (!CanRun(context_->device(), plan, layer.matrix())) continue;
        ++plans;
        EXPECT_TRUE(SameBits(Multiply(plan, layer, RowsOf(in, kRows - rows, rows)),
                             RowsOf(expected, kRows - rows, rows)))
            << Describe(layer, plan);
      }
    }
    return plans;
  }

  int PlansOfChip(int with_mma, int with_wgmma) const {
    return with_mma + (context_->device().capability == 90 ? with_wgmma : 0);
  }

  // An f32 addition may be truncated.
  static testing::AssertionResult MatchesReference(const HostMatrix& out,
                                                   const LinearWeights& weights,
                                                   const HostMatrix& in) {
    const HostMatrix matrix = reference::Dequantize(weights.matrix);
    return Near(out, reference::Linear(weights, in), [&](int row, int column) {
      double magnitude = 0;
      for (int k = 0; k < inputs(); ++k) magnitude += std::abs(in[row][k] * matrix[column][k]);
      return magnitude * (Roundings() * Roundoff(dtype()) + inputs() * 0x1p-23);
    });
  }

  Random random_{7};
};

TEST_P(MatmulPlanTest, EveryPlanGivesTheSameBits) {
  const LinearWeights weights = MakeWeights();
  const PackedLinear layer(*context_, weights, dtype());
  ASSERT_EQ(layer.matrix().pieces(), 3);
  const HostMatrix in = random_.Values(kRows, inputs(), dtype());
  const HostMatrix expected = Multiply({2}, layer, in);
  EXPECT_TRUE(MatchesReference(RowsOf(expected, kRows - 4, 4), weights, RowsOf(in, kRows - 4, 4)));
  EXPECT_EQ(ExpectEveryPlanGives(expected, layer, in), PlansOfChip(HasFewTiles() ? 5 : 9, 3));
}

// One piece lets the largest tiles run too. The outputs fill a wide tile and begin another.
TEST_P(MatmulPlanTest, EveryPlanGivesTheSameBitsWithActOrderGateAndBias) {
  const int gated_inputs = InputsFor(format(), 96);
  constexpr int kGatedOutputs = 2 * 135;
  LinearWeights weights = MakeWeights(gated_inputs, kGatedOutputs, kUnitRows, true);
  weights.activation = Activation::kSiluGate;
  weights.bias = random_.Floats(kGatedOutputs, -1, 1);
  const PackedLinear layer(*context_, weights, dtype());
  ASSERT_EQ(layer.matrix().pieces(), 1);
  const HostMatrix in = random_.Values(kRows, gated_inputs, dtype());
  EXPECT_EQ(ExpectEveryPlanGives(Multiply({2}, layer, in), layer, in),
            HasFewTiles() ? PlansOfChip(3, 2) : PlansOfChip(6, 3));
}

TEST_P(MatmulPlanTest, ScalesOutsideTheRangeOfF16KeepTheirPrecision) {
  const HostMatrix in = random_.Values(1, inputs(), dtype());
  for (const int exponent : {-30, 30}) {
    LinearWeights weights = MakeWeights();
    if (auto* matrix = std::get_if<QuantizedMatrix>(&weights.matrix)) {
      for (float& scale : matrix->scales) scale = std::ldexp(scale, exponent);
    }
    if (auto* matrix = std::get_if<MinifloatMatrix>(&weights.matrix)) {
      for (float& scale : format() == Format::kNvFp4 ? matrix->output_scales : matrix->scales) {
        scale = std::ldexp(scale, exponent);
      }
    }
    EXPECT_TRUE(
        MatchesReference(Multiply({}, PackedLinear(*context_, weights, dtype()), in), weights, in));
  }
}

TEST_P(MatmulPlanTest, OutputsInF16Saturate) {
  LinearWeights weights = MakeWeights();
  weights.bias = {0x1p20f, -0x1p20f, kNan};
  weights.bias.resize(kOutputs);
  const PackedLinear layer(*context_, weights, dtype());
  const Memory in = Memory::Zeroed(*context_, inputs() * sizeof(uint16_t), "inputs");
  const Memory out = Memory::Zeroed(*context_, kOutputs * sizeof(uint16_t), "outputs");
  Matmul(*context_, {})
      .Run({}, layer, {in.as<void>(), dtype(), 1, inputs(), inputs()},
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
                                          testing::ValuesIn(kFormats)));

class MinifloatScaleTest : public MatmulPlanTest {};

// Each row picks out one input of its own group, so each result is one weight.
TEST_P(MinifloatScaleTest, ScalesMayBeZeroNegativeAndFarApart) {
  const float least = format() == Format::kFp8     ? 0x1p-63f
                      : format() == Format::kMxFp4 ? 0x1p-16f
                                                   : 0x1p-9f;
  const float largest = format() == Format::kFp8 ? 1 : 256;
  const std::vector<float> scales = {0, least, -largest, 0, -least, largest, 0.5f, 0};
  const int groups = static_cast<int>(scales.size());
  const int group_size = format() == Format::kNvFp4 ? 16 : 32;
  LinearWeights weights = MakeWeights(groups * group_size, kOutputs, group_size);
  auto& matrix = std::get<MinifloatMatrix>(weights.matrix);
  // The first output has only zeros, and each of the others starts at another scale.
  for (int i = 0; i < std::ssize(matrix.scales); ++i) {
    matrix.scales[i] = i < groups ? 0 : scales[(i + i / groups) % groups];
  }
  HostMatrix in(groups, matrix.inputs);
  for (int row = 0; row < groups; ++row) in[row][row * group_size + row] = 1;
  const HostMatrix expected = reference::Linear(weights, in);
  // A GPU's quotient of two scales may be off by two steps of f32, and NVFP4's last product rounds.
  EXPECT_TRUE(Near(Multiply({}, PackedLinear(*context_, weights, dtype()), in), expected,
                   [&](int i, int n) { return groups * 0x1p-21 * std::abs(expected[i][n]); }));
}

INSTANTIATE_TEST_SUITE_P(On, MinifloatScaleTest,
                         testing::Combine(testing::Values(DType::kF16, DType::kBF16),
                                          testing::Values(Format::kFp8, Format::kMxFp4,
                                                          Format::kNvFp4)));

constexpr size_t kKiB = 1024;
const DeviceInfo kA100{0, "A100", 80, 108, 163 * kKiB, 164 * kKiB};
const DeviceInfo kL4{0, "L4", 89, 58, 99 * kKiB, 100 * kKiB};
const DeviceInfo kH100{0, "H100", 90, 132, 227 * kKiB, 228 * kKiB};

TEST(MatmulCandidatesTest, FitTheirChipAndBeginWithMmaSync) {
  for (const DeviceInfo& device : {kA100, kL4, kH100}) {
    for (const Coding coding : kCodings) {
      for (const int piece_units : {16, 128}) {
        const PackedMatrix matrix{
            .coding = coding, .strips = 128, .units = 128, .piece_units = piece_units};
        for (const int rows : {1, 9, 32, 33, 64, 65, 256, 2048}) {
          SCOPED_TRACE(testing::Message() << device.name << " " << NameOf(coding) << " " << rows);
          const std::vector<MatmulPlan> plans = MatmulCandidates(device, matrix, rows);
          ASSERT_FALSE(plans.empty());
          EXPECT_EQ(TileOf(plans.front()).kind, TileKind::kMma);
          EXPECT_EQ(TileOf(plans.back()).kind == TileKind::kWgmma,
                    device.capability == 90 && rows > 32);
          for (const MatmulPlan plan : plans) {
            EXPECT_TRUE(CanRun(device, plan, matrix));
            EXPECT_LE(LaunchShapeOf(device, plan, matrix, rows).shared_bytes,
                      device.shared_bytes_per_block);
          }
        }
      }
    }
  }
}

TEST(MatmulCandidatesTest, TwoBlocksOfANarrowTileFitAMultiprocessor) {
  for (const DeviceInfo& device : {kA100, kL4, kH100}) {
    for (const Coding coding : kCodings) {
      const PackedMatrix matrix{.coding = coding, .strips = 128, .units = 128, .piece_units = 128};
      for (int tile = 0; tile < kTileCount; ++tile) {
        if (!kTiles[tile].narrow() || !CanRun(device, {tile}, matrix)) continue;
        // The driver keeps 1 KiB for each block.
        EXPECT_LE(2 * (LaunchShapeOf(device, {tile}, matrix, 2048).shared_bytes + kKiB),
                  device.shared_bytes_per_multiprocessor)
            << device.name << ", " << NameOf(coding) << ", tile " << tile;
      }
    }
  }
}

}  // namespace
}  // namespace weft::cuda
