// Made-up problems of attention, and how near to the reference a back end must come.
#pragma once

#include <algorithm>
#include <functional>

#include "tests/kernels/attention/runner.h"
#include "tests/kernels/compare.h"
#include "tests/support/devices.h"
#include "tests/support/random.h"

namespace weft::attention_test {

// Spans at least three pieces of keys on every back end.
inline constexpr int kLongContext = 1100;
// The standard deviation of the scores: enough that a few keys decide each output.
inline constexpr double kScoreSpread = 3;

class AttentionTest : public DeviceTest {
 protected:
  // Its sequences are as long as `schedule` needs.
  Problem MakeProblem(const AttentionShape& shape, const Schedule& schedule,
                      RotaryStyle style = RotaryStyle::kHalves, int pairs = 0) {
    Problem problem{shape, {.layer = 1, .scale = ScaleFor(shape.head_size)}};
    Fill(problem, schedule, style, pairs > 0 ? pairs : shape.head_size / 2);
    return problem;
  }

  // Its keys and values are spread about as widely as those of MakeProblem.
  Problem MakeLatentProblem(const LatentShape& shape, const Schedule& schedule,
                            RotaryStyle style = RotaryStyle::kInterleaved) {
    const int outputs = shape.heads * (shape.key_size + shape.value_size);
    Problem problem{.options = {.layer = 1}};
    problem.latent = {shape, HeadNorm(shape.latent),
                      random_.Dense(shape.latent, outputs, GetParam().activations),
                      ScaleFor(shape.key_size + shape.rotated)};
    Fill(problem, schedule, style, shape.rotated / 2);
    return problem;
  }

  // A GPU takes only the published latents. A CPU's are smaller here, and fill no whole vectors.
  LatentShape SmallLatent(int heads) const {
    if (GetParam().kind == DeviceKind::kCpu) return {heads, 44, 6, 20, 28};
    return {heads, 512, 64, 32, 48};
  }

  // `tolerance` is a function of the expected value.
  void ExpectWithin(const Problem& problem, const Schedule& schedule,
                    const std::function<double(double)>& tolerance) {
    const std::vector<HostMatrix> actual = Runner(backend(), problem, random_.Bits()).Run(schedule);
    for (size_t s = 0; s < actual.size(); ++s) {
      const HostMatrix expected = problem.Reference(s);
      EXPECT_TRUE(
          Near(actual[s], expected, [&](int i, int c) { return tolerance(expected[i][c]); }))
          << "sequence " << s;
    }
  }

  // Rounding a rotated query or key to 16 bits gives independent errors, which move a score by
  // under kScoreSpread roundoffs each. Values lie in [-1, 1], so an output moves by no more than
  // the scores do, and by a rounding each of the weights and of itself.
  static double Tolerance(const Problem& problem) {
    // The absorbed query stands for the rounded one, and the sum of latents is rounded too. Values
    // are sums of many terms with a standard deviation of 0.57, so their means stay within +-2.
    if (problem.latent) return 2 * (2 * kScoreSpread + 3) * Roundoff(problem.cache_dtype);
    // A rounding that tips an int8 code moves it by about as much as one to bf16 does.
    return (2 * kScoreSpread + 2) *
           Roundoff(problem.extras.int8_cache ? DType::kBF16 : problem.cache_dtype);
  }

  void ExpectNearReference(const Problem& problem, const Schedule& schedule) {
    ExpectWithin(problem, schedule, [&](double) { return Tolerance(problem); });
  }

  static void ExpectSameBits(const std::vector<HostMatrix>& actual,
                             const std::vector<HostMatrix>& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(SameBits(actual[i], expected[i])) << "output " << i;
    }
  }

  // Leaves a head about as large as it was.
  NormWeights HeadNorm(int head_size) {
    return {NormKind::kRms, 1e-2, random_.Floats(head_size, 0.3, 0.8)};
  }
  // Keeps values within [-1, 1].
  NormWeights ValueNorm(int head_size) {
    return {NormKind::kRms, 1e-2, random_.Floats(head_size, 0.2, 0.5)};
  }
  // Each takes from next to nothing to nearly all of a row's weight.
  std::vector<float> Sinks(int heads) { return random_.Floats(heads, 0, 3 * kScoreSpread); }

  void AddQueryGains(Problem& problem) {
    const auto positions = static_cast<int>(problem.rotary.cos.size() / problem.rotary.pairs);
    problem.rotary.query_gains = random_.Floats(positions, 0.25, 1);
  }

  // Whole prompts, chunks and single tokens together, on and off page boundaries.
  const Schedule ragged_ = {{37, 1, 16, 0}, {1, 1, 17, 15}, {1, 0, 3, 1}, {1, 1, 1, 1}};
  Random random_{3};

 private:
  // A product of two values in [-1, 1] has a standard deviation of 1/3.
  static float ScaleFor(int key_size) {
    return static_cast<float>(3 * kScoreSpread / std::sqrt(key_size));
  }

  void Fill(Problem& problem, const Schedule& schedule, RotaryStyle style, int pairs) {
    std::vector<int> lengths(schedule[0].size());
    for (const std::vector<int>& counts : schedule) {
      std::ranges::transform(lengths, counts, lengths.begin(), std::plus());
    }
    const DType activations = GetParam().activations;
    problem.rotary = MakeRotaryTable(style, pairs, RoundUp(std::ranges::max(lengths), kPageTokens));
    problem.cache_dtype = activations == DType::kF32 ? DType::kF16 : activations;
    for (const int length : lengths) {
      problem.sequences.push_back(random_.Values(length, problem.qkv_columns(), activations));
    }
  }
};

}  // namespace weft::attention_test
