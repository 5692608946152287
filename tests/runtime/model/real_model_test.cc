// SmolLM2-135M-Instruct against float32 transformers.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>

#include "kernels/cpu/cpu.h"
#include "tests/runtime/model/expected.h"
#include "tests/runtime/model/runner.h"

namespace weft {
namespace {

// A line of /proc/self/status, such as "VmRSS:".
double ProcessBytes(const std::string& label) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != label) continue;
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes * 1024;
}

class RealModelTest : public testing::Test {
 protected:
  void SetUp() override {
    if (folder_ == nullptr) GTEST_SKIP() << "WEFT_TEST_REAL_MODEL does not name the model's folder";
  }

  std::unique_ptr<Model> Load(Quantize quantize) {
    return LoadModel(folder_, *backend_, {.quantize = quantize}, threads_).value();
  }

  const char* folder_ = std::getenv("WEFT_TEST_REAL_MODEL");
  const int threads_ = std::clamp<int>(std::thread::hardware_concurrency(), 1, 8);
  const std::unique_ptr<Backend> backend_ = OpenCpuBackend(SupportedInstructionSets()[0], threads_);
  const Expected expected_ = ReadExpected("tests/fixtures/real");
};

TEST_F(RealModelTest, NeverHoldsItsWeightsTwice) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer keeps memory of its own";
#endif
  const double before = ProcessBytes("VmRSS:");
  // By rising size, since the peak never falls.
  for (const Quantize quantize : {Quantize::kInt4, Quantize::kInt8, Quantize::kNone}) {
    const auto weights = static_cast<double>(Load(quantize)->weight_bytes());
    const double peak = ProcessBytes("VmHWM:") - before;
    EXPECT_GT(peak, 0.9 * weights);
    EXPECT_LT(peak, 1.25 * weights);
  }
}

TEST_F(RealModelTest, GivesTheSameGreedyTokensUnquantized) {
  const std::unique_ptr<Model> model = Load(Quantize::kNone);
  Runner runner(*backend_, *model, 512);
  ASSERT_FALSE(expected_.greedy.empty());
  for (const ExpectedReply& reply : expected_.greedy) {
    EXPECT_EQ(runner.Greedy(reply.prompt, static_cast<int>(reply.tokens.size())), reply.tokens);
  }
}

TEST_F(RealModelTest, KeepsPerplexityWithinOnePercentAtInt8) {
  const std::unique_ptr<Model> model = Load(Quantize::kInt8);
  Runner runner(*backend_, *model, expected_.window);
  double sum = 0;
  int count = 0;
  for (std::span text = expected_.text; !text.empty(); text = text.subspan(expected_.window)) {
    for (const SampleResult& result : runner.Score(text.first(expected_.window), 0, 0)) {
      sum += result.chosen.logprob;
      ++count;
    }
  }
  ASSERT_EQ(count, 16 * 999);
  const double perplexity = std::exp(-sum / count);
  std::cout << "perplexity " << perplexity << "; transformers " << expected_.perplexity << "\n";
  EXPECT_NEAR(perplexity, expected_.perplexity, 0.01 * expected_.perplexity);
}

}  // namespace
}  // namespace weft
