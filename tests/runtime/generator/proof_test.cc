#include "runtime/generator/proof.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "tests/runtime/engine/fake_model.h"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

const ProofShape kRoomy = {333, {2048, 256, 4096}, 1000, kFakeVocabulary};

// The fake model, which fails the test on a batch that breaks a limit or shares a page.
class WatchedPipeline : public FakePipeline {
 public:
  explicit WatchedPipeline(const ProofShape& shape)
      : FakePipeline(shape.limits, shape.pages, 1, shape.layout) {}

  std::vector<int> steps;  // Their rows.
  std::function<void(SampleResult&)> on_last_row = [](SampleResult&) {};

  void Submit(const Batch& batch) override {
    steps.push_back(static_cast<int>(batch.tokens.size()));
    for (const SampleRow& row : batch.samples) EXPECT_EQ(row.slot, kNone);
    FakePipeline::Submit(batch);
  }

  std::optional<std::span<const SampleResult>> Wait() override {
    const std::span<const SampleResult> results = *FakePipeline::Wait();
    results_.assign(results.begin(), results.end());
    on_last_row(results_.back());
    return results_;
  }

 private:
  std::vector<SampleResult> results_;
};

TEST(ProofTest, GoesFromOnePrefillThroughChunksToABusyDecodeStep) {
  WatchedPipeline pipeline(kRoomy);
  EXPECT_EQ(FindMismatch(pipeline, kRoomy), std::nullopt);
  EXPECT_THAT(pipeline.steps, ElementsAre(333, 167, 83, 42, 21, 10, 5, 3, 1, 1 + 166));
}

TEST(ProofTest, FitsAnyLimitsAndPool) {
  for (const int context : {1, 2, 16, 17, 100}) {
    for (const int tokens : {1, 3, 64}) {
      for (const int spare_pages : {0, 1, 70}) {
        const ProofShape shape{context,
                               {tokens, tokens, context},
                               CeilDiv(context, kPageTokens) + spare_pages,
                               kFakeVocabulary};
        WatchedPipeline pipeline(shape);
        EXPECT_EQ(FindMismatch(pipeline, shape), std::nullopt);
      }
    }
  }
}

TEST(ProofTest, FitsAnyLayoutAndPool) {
  for (const CacheLayout& layout : {CacheLayout{{20}}, {{0, 2, 40, 40}}, {{0}, 3}, {{0, 17}, 2}}) {
    for (const int spare_pages : {0, 1, 70}) {
      const int pages = static_cast<int>(layout.LeastPagesFor(100)) + spare_pages;
      const int tokens = std::min(100, MostProofTokens(layout, pages));
      const ProofShape shape{tokens, {64, 64, 100}, pages, kFakeVocabulary, 1, layout};
      WatchedPipeline pipeline(shape);
      EXPECT_EQ(FindMismatch(pipeline, shape), std::nullopt);
      EXPECT_GT(pipeline.steps.size(), 5);
    }
  }
}

TEST(ProofTest, FindsOneWrongBitInAnyStep) {
  const std::vector<std::function<void(SampleResult&)>> faults = {
      [](SampleResult& result) {
        result.chosen.logprob = std::nextafter(result.chosen.logprob, 1.f);
      },
      [](SampleResult& result) { result.top[0].token ^= 1; },
      [](SampleResult& result) { result.finite = false; }};
  for (const auto& fault : faults) {
    for (size_t step = 1; step <= 10; ++step) {
      WatchedPipeline pipeline(kRoomy);
      pipeline.on_last_row = [&](SampleResult& result) {
        if (pipeline.steps.size() == step) fault(result);
      };
      EXPECT_THAT(FindMismatch(pipeline, kRoomy), Optional(HasSubstr("in a prefill of 333 tokens")))
          << step;
    }
  }
}

}  // namespace
}  // namespace weft
