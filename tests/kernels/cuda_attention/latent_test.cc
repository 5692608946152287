// What the tests that all back ends share are too small to reach: heads that run in several groups,
// blocks that take many tasks, and a first part of several pieces.
#include "kernels/cuda/latent/latent.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cuda/buffer.h"
#include "tests/kernels/compare.h"
#include "tests/kernels/cuda/find_device.h"
#include "tests/support/random.h"
#include "tests/support/steps.h"

namespace weft::cuda::latent {
namespace {

using reference::HostMatrix;

constexpr DType kDType = DType::kBF16;

struct Way {
  int tokens_a_step = 0;
  int multiprocessors = 0;
  int most_rows = kMostRows;
};

// One random sequence, which is the same whatever the way.
HostMatrix Attend(DeviceInfo device, int heads, int length, const Way& way) {
  const LatentShape shape{heads, kLatent, kRotated, 16, 16};
  device.multiprocessors = way.multiprocessors;
  Context context(device);
  Random random(1);
  const LatentWeights weights{shape,
                              {NormKind::kRms, 1e-2, random.Floats(kLatent, 0.3, 0.8)},
                              random.Dense(kLatent, heads * 32, kDType),
                              1};
  const DeviceLatent layer(context, weights, kDType);
  const attention::DeviceRotary rotary(context,
                                       MakeRotaryTable(RotaryStyle::kHalves, kRotated / 2, length));
  const std::vector<int32_t> pages = random.Permutation(CeilDiv(length, kPageTokens));
  const attention::DeviceKvCache cache(
      context, {1, static_cast<int>(pages.size()), 1, kLatent, kDType, /*int8=*/false, kRotated});
  const DeviceBuffer queries(context, kDType, length, heads * (shape.key_size + kRotated));
  const DeviceBuffer latents(context, DType::kF32, length, kRowChannels);
  const DeviceBuffer out(context, kDType, length, heads * shape.value_size);
  for (const Tensor in : {queries.tensor(), latents.tensor()}) {
    Upload(context, random.Values(in.rows, in.columns, kDType).values, in);
  }

  LatentAttention attention(context, heads, {way.tokens_a_step, 1, length},
                            std::make_shared<attention::Scratch>(), {0}, way.most_rows);
  for (int first = 0; first < length; first += way.tokens_a_step) {
    const int tokens = std::min(way.tokens_a_step, length - first);
    Batch batch;
    AddSequence(batch, std::vector<int32_t>(tokens), first, pages);
    const attention::UploadedPlan plan(context, attention.PlannerFor(tokens).Make(batch));
    const auto rows = [&](const Buffer& buffer) { return buffer.tensor().Rows(first, tokens); };
    attention.Run(plan.view(), layer, rotary, cache, 0, {rows(queries), rows(latents), rows(out)});
    context.Synchronize();
  }
  HostMatrix result(length, out.tensor().columns);
  Download(context, out.tensor(), result.values);
  EXPECT_EQ(context.failure(), std::nullopt);
  EXPECT_TRUE(std::ranges::all_of(result.values, [](float x) { return std::isfinite(x); }));
  return result;
}

class LatentVariantTest : public testing::Test {
 protected:
  void SetUp() override {
    const std::optional<DeviceInfo> device = FindDevice();
    if (!device) {
      ASSERT_EQ(std::getenv("WEFT_TEST_REQUIRE_CUDA"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "there is no GPU";
    }
    device_ = *device;
  }

  DeviceInfo device_;
};

// The first step takes two heads at a time, and the second three.
TEST_F(LatentVariantTest, GroupsOfHeadsChangeNoBit) {
  EXPECT_TRUE(
      SameBits(Attend(device_, 6, 18, {11, 2, /*most_rows=*/22}), Attend(device_, 6, 18, {18, 2})));
}

// One block folds up to three pieces in its registers, where many take one each.
TEST_F(LatentVariantTest, DividingTheKeysChangesNoBit) {
  EXPECT_TRUE(SameBits(Attend(device_, 1, 520, {520, 1}), Attend(device_, 1, 520, {250, 100})));
}

}  // namespace
}  // namespace weft::cuda::latent
