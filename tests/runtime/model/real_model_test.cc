// Published models against float32 transformers.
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

  Runner Start(const char* folder, GeneratorOptions options) {
    options.threads = threads_;
    return {LoadModel(folder, *backend_, options).value(), options};
  }

  // `share` is how far it may be from transformers'.
  void ExpectPerplexity(const char* folder, const WeightOptions& weights, const Expected& expected,
                        bool int8_cache, double share = 0.01) {
    GeneratorOptions options = OptionsFor(expected.window, weights);
    options.int8_kv_cache = int8_cache;
    Runner runner = Start(folder, options);
    double sum = 0;
    size_t count = 0;
    for (std::span text = expected.text; !text.empty(); text = text.subspan(expected.window)) {
      for (const SampleResult& result : runner.Score(text.first(expected.window), 0)) {
        sum += result.chosen.logprob;
        ++count;
      }
    }
    ASSERT_EQ(count, expected.text.size() / expected.window * (expected.window - 1));
    const double perplexity = std::exp(-sum / static_cast<double>(count));
    std::cout << "perplexity " << perplexity << "; transformers " << expected.perplexity << "\n";
    EXPECT_NEAR(perplexity, expected.perplexity, share * expected.perplexity);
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
    const auto weights = static_cast<double>(
        LoadModel(folder_, *backend_, OptionsFor(16, {quantize})).value()->model->weight_bytes());
    const double peak = ProcessBytes("VmHWM:") - before;
    EXPECT_GT(peak, 0.9 * weights);
    EXPECT_LT(peak, 1.25 * weights);
  }
}

TEST_F(RealModelTest, GivesTheSameGreedyTokensByDefault) {
  Runner runner = Start(folder_, OptionsFor(512));
  ASSERT_FALSE(expected_.greedy.empty());
  for (const ExpectedReply& reply : expected_.greedy) {
    EXPECT_EQ(runner.Greedy(reply.prompt, static_cast<int>(reply.tokens.size())), reply.tokens);
  }
}

TEST_F(RealModelTest, KeepsItsPerplexityAtInt8) {
  ExpectPerplexity(folder_, {Quantize::kInt8}, expected_, /*int8_cache=*/false);
}

TEST_F(RealModelTest, KeepsItsPerplexityAtInt8WithAnInt8Cache) {
  ExpectPerplexity(folder_, {Quantize::kInt8}, expected_, /*int8_cache=*/true);
}

TEST_F(RealModelTest, KeepsThePerplexityOfGptqWeights) {
  const char* folder = std::getenv("WEFT_TEST_REAL_GPTQ_MODEL");
  if (folder == nullptr) {
    GTEST_SKIP() << "WEFT_TEST_REAL_GPTQ_MODEL does not name a folder from make_real_gptq.py";
  }
  ExpectPerplexity(folder, {.head_dtype = HeadDType::kInt8}, ReadExpected(folder),
                   /*int8_cache=*/false);
}

TEST_F(RealModelTest, KeepsThePerplexityOfAMixtureOfExperts) {
  const char* folder = std::getenv("WEFT_TEST_REAL_EXPERTS_MODEL");
  if (folder == nullptr) {
    GTEST_SKIP() << "WEFT_TEST_REAL_EXPERTS_MODEL does not name granite-3.1-1b-a400m-instruct";
  }
  ExpectPerplexity(folder, {}, ReadExpected("tests/fixtures/real-experts"), /*int8_cache=*/false,
                   /*share=*/0.005);
}

}  // namespace
}  // namespace weft
