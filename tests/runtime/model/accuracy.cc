#include "tests/runtime/model/accuracy.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/runtime/model/runner.h"

namespace weft {
namespace {

// The root-mean-square error of one rounding, relative to the values rounded. A block of 32 normal
// values reaches 2.3 deviations, and an even error has a deviation of step / sqrt(12).
constexpr double kF16Rounding = 0.0002;
constexpr double kBF16Rounding = 8 * kF16Rounding;
constexpr double kInt8Rounding = 2.3 / 127 / 3.46;

// In two layers and a head.
constexpr int kMatrices = 9;

// Independent roundings add in squares. Each reaches a logit multiplied by about 3.7: the logits'
// deviation of 2.5, amplified by the most sensitive fixtures. The tolerance is twice that estimate.
double Tolerance(double rounding, int count) { return 2 * 3.7 * rounding * std::sqrt(count); }

}  // namespace

// The CPU rounds keys and values to f16, and the input of each quantized matrix to int8.
double CpuTolerance(bool quantized) {
  return quantized ? Tolerance(kInt8Rounding, kMatrices) : Tolerance(kF16Rounding, 4);
}

// A GPU rounds seven activations a layer, and then both the scales and the weights of each
// quantized matrix.
double GpuTolerance(DType dtype, bool quantized) {
  return Tolerance(dtype == DType::kF16 ? kF16Rounding : kBF16Rounding,
                   15 + (quantized ? 2 * kMatrices : 0));
}

double ErrorOf(Backend& backend, const ModelFiles& files, const Expected& expected, int tokens,
               const WeightOptions& weights, const AdapterOptions& adapters) {
  tokens = std::min<int>(tokens, expected.logprobs.size());
  GeneratorOptions options = OptionsFor(tokens + 1, weights);
  options.max_batch_tokens = tokens - 1;
  options.adapters = adapters;
  absl::StatusOr<std::unique_ptr<DeviceModel>> device = LoadModel(files, backend, options);
  EXPECT_TRUE(device.ok()) << device.status();
  if (!device.ok()) return NAN;
  const std::vector<SampleResult> results =
      Runner(*std::move(device), options)
          .Score(std::span(expected.text).first(tokens + 1), kExpectedTop);
  if (results.size() != tokens) return NAN;
  double sum = 0;
  for (int i = 0; i < tokens; ++i) {
    sum += std::pow(results[i].chosen.logprob - expected.logprobs[i], 2);
    for (int rank = 0; rank < kExpectedTop; ++rank) {
      sum += std::pow(results[i].top[rank].logprob - expected.top_logprobs[i][rank], 2);
    }
  }
  return std::sqrt(sum / (tokens * (1 + kExpectedTop)));
}

double ErrorOf(Backend& backend, const std::filesystem::path& folder, int tokens) {
  const absl::StatusOr<ModelFiles> files = ModelFiles::Open(folder);
  EXPECT_TRUE(files.ok()) << files.status();
  return files.ok() ? ErrorOf(backend, *files, ReadExpected(folder), tokens) : NAN;
}

}  // namespace weft
