// The tests that all back ends share reach only the kernels and the plans that their small shapes
// call for. These force each, and compare their bits.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <optional>
#include <vector>

#include "tests/kernels/compare.h"
#include "tests/kernels/cuda_attention/sequence.h"
#include "tests/support/steps.h"

namespace weft::cuda::attention {
namespace {

constexpr int kDraft = 9;

class AttentionVariantTest : public testing::TestWithParam<DType> {
 protected:
  void SetUp() override {
    std::optional<DeviceInfo> device = FindDevice();
    if (!device) {
      ASSERT_EQ(std::getenv("WEFT_TEST_REQUIRE_CUDA"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "there is no GPU";
    }
    // On a chip this small, more than 64 rows make wide tiles, and few blocks take many tasks.
    device->multiprocessors = 2;
    context_.emplace(*device);
  }

  void TearDown() override {
    if (context_) {
      EXPECT_EQ(context_->failure(), std::nullopt);
    }
  }

  std::vector<PrefillKernel> Candidates(const Problem& problem) const {
    return PrefillCandidates(context_->device(), problem.shape);
  }

  Plan PlanOf(const Problem& problem, PrefillKernel kernel) const {
    const int length = problem.length;
    Batch batch;
    AddSequence(batch, std::vector<int32_t>(problem.new_tokens), length - problem.new_tokens,
                std::vector<int32_t>(CeilDiv(length, kPageTokens)));
    return Planner(context_->device(), problem.shape, problem.window, {length, 1, length}, kernel)
        .Make(batch);
  }

  void ExpectTheBitsOfDecoding(const Problem& problem, int tokens_a_step = kDraft) {
    const Sequence sequence(problem);
    const HostMatrix decoded = sequence.Decode(*context_, tokens_a_step);
    // As in attention/fixture.h, for scores with a standard deviation of 6.
    const double tolerance = (2 * 6 + 2) * Roundoff(problem.int8 ? DType::kBF16 : problem.dtype);
    EXPECT_TRUE(Near(RowsOf(decoded, decoded.rows - 1, 1), sequence.Reference(),
                     [&](int, int) { return tolerance; }));
    for (const PrefillKernel kernel : Candidates(problem)) {
      ASSERT_FALSE(PlanOf(problem, kernel).wide.empty());
      EXPECT_TRUE(SameBits(sequence.Prefill(*context_, kernel), decoded)) << Describe(kernel);
    }
  }

  std::optional<Context> context_;
};

TEST_P(AttentionVariantTest, OnlyHopperHasTheWgmmaKernel) {
  for (const int capability : {80, 89, 90, 100}) {
    EXPECT_EQ(PrefillCandidates({.capability = capability}, {32, 8, 128}).back(),
              capability == 90 ? PrefillKernel::kWgmma : PrefillKernel::kMma);
  }
}

// The first tile of rows has a single tile of keys, and the last tile of rows is ragged.
TEST_P(AttentionVariantTest, WholePrompts) {
  for (const int head_size : {64, 128}) {
    SCOPED_TRACE(head_size);
    ExpectTheBitsOfDecoding({{6, 2, head_size}, GetParam(), 70, 70});
  }
}

// The new tokens straddle the end of the third piece.
TEST_P(AttentionVariantTest, ChunksAfterSeveralPieces) {
  for (const int head_size : {64, 128}) {
    SCOPED_TRACE(head_size);
    ExpectTheBitsOfDecoding({{4, 1, head_size}, GetParam(), 785, 32});
  }
}

TEST_P(AttentionVariantTest, WindowsNormsAndAnInt8Cache) {
  for (const int head_size : {64, 128}) {
    SCOPED_TRACE(head_size);
    ExpectTheBitsOfDecoding(
        {{3, 1, head_size}, GetParam(), 530, 45, /*window=*/250, /*int8=*/true, /*normed=*/true});
  }
}

TEST_P(AttentionVariantTest, QueryGainsASoftcapAndSinks) {
  for (const int head_size : {64, 128}) {
    SCOPED_TRACE(head_size);
    ExpectTheBitsOfDecoding({{6, 2, head_size},
                             GetParam(),
                             270,
                             25,
                             /*window=*/0,
                             /*int8=*/false,
                             /*normed=*/false,
                             /*reshaped=*/true});
  }
}

// The window starts inside a page, and the new tokens straddle the end of a piece.
TEST_P(AttentionVariantTest, HeadsOfTwoSlabs) {
  for (const bool int8 : {false, true}) {
    SCOPED_TRACE(int8);
    ExpectTheBitsOfDecoding({{6, 2, 512},
                             GetParam(),
                             261,
                             11,
                             /*window=*/100,
                             int8,
                             /*normed=*/true,
                             /*reshaped=*/true});
  }
}

// Later rows see nothing of the first tiles, nor of the first piece.
TEST_P(AttentionVariantTest, AWindowShorterThanATile) {
  ExpectTheBitsOfDecoding({{1, 1, 128}, GetParam(), 370, 128, /*window=*/3});
}

TEST_P(AttentionVariantTest, SingleTokensAppendAsPromptsDo) {
  // The 20 heads of a token make two narrow tiles.
  ExpectTheBitsOfDecoding({{20, 1, 64}, GetParam(), 258, 4, 0, /*int8=*/true, /*normed=*/true}, 1);
}

// Pieces grow at 16,384 keys.
TEST_P(AttentionVariantTest, DeepPromptsAreDivided) {
  Problem problem{{1, 1, 64}, GetParam(), 17500, 65, /*window=*/5200};
  problem.reshaped = true;
  for (const PrefillKernel kernel : Candidates(problem)) {
    EXPECT_GT(PlanOf(problem, kernel).wide.size(), 3) << Describe(kernel);
  }
  ExpectTheBitsOfDecoding(problem, 16);
}

// No shorter context divides a wide tile.
TEST_P(AttentionVariantTest, DeepPromptsOfTwoSlabsAreDivided) {
  DeviceInfo device = context_->device();
  device.multiprocessors = 8;
  context_.emplace(device);
  const Problem problem{{1, 1, 512}, GetParam(), 3370, 53};
  EXPECT_GT(PlanOf(problem, PrefillKernel::kMma).wide.size(), 2);
  ExpectTheBitsOfDecoding(problem, 16);
}

TEST_P(AttentionVariantTest, ABrokenTokenSpoilsTheSameRows) {
  constexpr int kBroken = 60;
  constexpr int kWindow = 20;
  for (const bool int8 : {false, true}) {
    const Problem problem{{1, 1, 128}, GetParam(), 100, 100, kWindow, int8};
    Sequence sequence(problem);
    const HostMatrix clean = sequence.Decode(*context_, 16);
    sequence.qkv()[kBroken].back() = kInfinity;
    const auto spoils_its_window = [&](const HostMatrix& out) {
      return Agree(out, clean, [&](int i, int c) {
        const bool sees = i >= kBroken && i < kBroken + kWindow;
        return sees ? std::isnan(out[i][c]) : out[i][c] == clean[i][c];
      });
    };
    EXPECT_TRUE(spoils_its_window(sequence.Decode(*context_, 16)));
    for (const PrefillKernel kernel : Candidates(problem)) {
      EXPECT_TRUE(spoils_its_window(sequence.Prefill(*context_, kernel))) << Describe(kernel);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, AttentionVariantTest, testing::Values(DType::kF16, DType::kBF16));

}  // namespace
}  // namespace weft::cuda::attention
