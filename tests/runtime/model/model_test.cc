// Whole models against float32 transformers, teacher-forced.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

#include "kernels/reference/reference.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/expected.h"
#include "tests/runtime/model/runner.h"
#include "tests/runtime/model/tampering_backend.h"
#include "tests/support/devices.h"

namespace weft {
namespace {

const std::filesystem::path kFixtures = "tests/fixtures";
constexpr WeightOptions kAsStored = {Quantize::kNone, HeadDType::kFloat};

// The root-mean-square error of one rounding, relative to the values rounded. A block of 32 normal
// values reaches 2.3 deviations, and an even error has a deviation of step / sqrt(12).
constexpr double kF16Rounding = 0.0002;
constexpr double kBF16Rounding = 8 * kF16Rounding;
constexpr double kInt8Rounding = 2.3 / 127 / 3.46;

// Independent roundings add in squares. Each reaches a logit multiplied by about 3.7: the logits'
// deviation of 2.5, amplified by the most sensitive fixtures. The tolerance is twice that estimate.
double Tolerance(double rounding, int count) { return 2 * 3.7 * rounding * std::sqrt(count); }

// The counts are for two layers and a head. The CPU rounds keys and values to f16, and the input of
// each quantized matrix to int8. A GPU rounds seven activations a layer, and then both the scales
// and the weights of each quantized matrix.
constexpr int kMatrices = 9;
double CpuTolerance(bool quantized) {
  return quantized ? Tolerance(kInt8Rounding, kMatrices) : Tolerance(kF16Rounding, 4);
}
double GpuTolerance(DType dtype, bool quantized) {
  return Tolerance(dtype == DType::kF16 ? kF16Rounding : kBF16Rounding,
                   15 + (quantized ? 2 * kMatrices : 0));
}

// The root-mean-square error over the logprobs of each true token and of the likeliest ones.
double ErrorOf(Backend& backend, const std::filesystem::path& folder, int tokens,
               const WeightOptions& options = kAsStored) {
  const Expected expected = ReadExpected(folder);
  tokens = std::min<int>(tokens, expected.logprobs.size());
  const absl::StatusOr<std::unique_ptr<Model>> model = LoadModel(folder, backend, options);
  EXPECT_TRUE(model.ok()) << model.status();
  if (!model.ok()) return NAN;
  const std::vector<SampleResult> results =
      Runner(backend, **model, tokens)
          .Score(std::span(expected.text).first(tokens + 1), kExpectedTop, /*decoded=*/1);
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

const std::vector<std::string> kFloatModels = {
    "models/llama-bf16",       "models/gptj-f16",
    "variants/mistral-window", "variants/qwen2",
    "variants/rope-linear",    "variants/rope-llama3",
    "variants/rope-yarn",      "variants/rope-yarn-tuned",
    "variants/llama-biases",   "variants/qwen2-window",
    "variants/qwen3"};

const std::vector<std::string> kQuantizedModels = {"models/llama-gptq",
                                                   "models/gptj-gptq",
                                                   "variants/gptq-2bit-asym",
                                                   "variants/gptq-3bit-asym",
                                                   "variants/gptq-4bit-asym",
                                                   "variants/gptq-8bit-channel",
                                                   "variants/gptq-v2-act-order",
                                                   "variants/gptq-mixed",
                                                   "variants/awq",
                                                   "variants/compressed-4bit",
                                                   "variants/compressed-4bit-asym",
                                                   "variants/compressed-8bit-channel"};

class ModelTest : public DeviceTest {
 protected:
  bool on_cpu() { return backend().kind() == DeviceKind::kCpu; }

  // The simulator is slow. These many still cross a page, and the fixtures' window.
  int tokens() { return on_cpu() ? 200 : 32; }

  double Allowed(bool quantized) {
    return on_cpu() ? CpuTolerance(quantized)
                    : GpuTolerance(backend().activation_dtype(), quantized);
  }
};

TEST_P(ModelTest, MatchesTransformersWithFloatWeights) {
  for (const std::string& name : kFloatModels) {
    EXPECT_LT(ErrorOf(backend(), kFixtures / name, tokens()), Allowed(false)) << name;
  }
}

TEST_P(ModelTest, MatchesTransformersWithQuantizedWeights) {
  for (const std::string& name : kQuantizedModels) {
    EXPECT_LT(ErrorOf(backend(), kFixtures / name, tokens()), Allowed(true)) << name;
  }
}

TEST_P(ModelTest, StaysCloseWhenQuantizedAtLoad) {
  // A group of 128 normal weights reaches 2.8 deviations, and one of 32 reaches 2.3.
  const double int8 = std::hypot(Allowed(true), Tolerance(2.8 / 127 / 3.46, kMatrices));
  const double int4 = Tolerance(2.3 / 8 / 3.46, kMatrices);
  const auto error = [&](const std::string& name, Quantize quantize) {
    return ErrorOf(backend(), kFixtures / name, tokens(), {quantize, HeadDType::kInt8});
  };
  EXPECT_LT(error("models/gptj-f16", Quantize::kInt8), int8);
  EXPECT_LT(error("variants/qwen2", Quantize::kInt8), int8);
  // The full tolerance would let in a model that knew nothing. This fixture amplifies less.
  EXPECT_LT(error("models/llama-bf16", Quantize::kInt4), int4 / 4);
}

WEFT_TEST_ON_DEVICES(ModelTest);

// With quantized weights written out in f32, the CPU rounds nothing to int8. That checks the
// reading of a format 40 times more closely.
TEST(ExactModelTest, ReadsEachFormatAsItsQuantizerDoes) {
  TamperingBackend backend;
  backend.on_linear = [](LinearWeights& weights) {
    const reference::HostMatrix exact = reference::Dequantize(weights.matrix);
    const auto bytes = std::as_bytes(std::span(exact.values));
    weights.matrix =
        DenseMatrix{exact.columns, exact.rows, DType::kF32, {bytes.begin(), bytes.end()}};
  };
  for (const std::string& name : kQuantizedModels) {
    EXPECT_LT(ErrorOf(backend, kFixtures / name, 64), CpuTolerance(false)) << name;
  }
}

// Scores a fixture whose config.json has been patched.
double ErrorWith(const std::string& name, const std::string& patch, int tokens) {
  TamperingBackend backend;
  const ScratchFolder folder;
  folder.CopyFrom(kFixtures / name);
  folder.Patch("config.json", "{" + patch + "}");
  return ErrorOf(backend, folder.path(), tokens);
}

TEST(ExactModelTest, ReadsOtherSpellingsOfTheSameModel) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"models/llama-bf16", R"("rope_parameters": null, "rope_theta": 50000, "head_dim": null)"},
      {"models/llama-bf16", R"("rope_theta": 7, "rope_parameters": {"rope_type": "dynamic"})"},
      {"variants/rope-linear",
       R"("rope_parameters": null, "rope_scaling": {"type": "linear", "factor": 4})"},
      {"variants/rope-yarn", R"("rope_parameters": {"factor": 2}, "max_position_embeddings": 128,
                                "rope_scaling": {"type": "yarn", "factor": 4})"},
      {"variants/rope-yarn", R"("original_max_position_embeddings": 128, "rope_parameters":
          {"original_max_position_embeddings": 7, "attention_factor": 1.138629, "mscale": 9})"},
      {"variants/qwen2-window", R"("layer_types": null)"},
      {"variants/qwen2-window", R"("max_window_layers": 0)"},
      {"variants/qwen2", R"("sliding_window": 8, "max_window_layers": 0, "layer_types": null)"},
  };
  for (const auto& [name, patch] : cases) {
    EXPECT_LT(ErrorWith(name, patch, 64), CpuTolerance(false)) << name << " with " << patch;
  }
}

// The comparisons above mean something only if a mistake fails them: on the shortest text, and at
// the widest tolerance that applies.
TEST(MistakenModelTest, FailsWithAWrongSetting) {
  const std::string unscaled = R"("rope_parameters": {"rope_type": "default"})";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"models/llama-bf16", R"("rope_parameters": {"rope_theta": 10000})"},
      {"models/gptj-f16", R"("rotary_dim": 64)"},
      {"variants/mistral-window", R"("sliding_window": 4096)"},
      {"variants/mistral-window", R"("sliding_window": 25)"},
      {"variants/qwen2-window", R"("use_sliding_window": false)"},
      {"variants/rope-yarn-tuned", R"("rope_parameters": {"mscale": null})"},
      {"variants/rope-yarn-tuned", R"("rope_parameters": {"beta_fast": null})"},
      {"variants/rope-yarn-tuned", R"("rope_parameters": {"truncate": true})"},
      {"variants/rope-linear", unscaled},
      {"variants/rope-llama3", unscaled},
      {"variants/rope-yarn", unscaled},
      {"variants/rope-yarn", R"("rope_parameters": {"attention_factor": 1})"},
  };
  for (const auto& [name, patch] : cases) {
    EXPECT_GT(ErrorWith(name, patch, 32), GpuTolerance(DType::kBF16, false))
        << name << " with " << patch;
  }
}

TEST(MistakenModelTest, FailsWithWrongWeights) {
  TamperingBackend backend;
  const auto expect_fails = [&](const std::string& name) {
    EXPECT_GT(ErrorOf(backend, kFixtures / name, 32), CpuTolerance(true)) << name;
  };
  backend.on_linear = [](LinearWeights& weights) { weights.bias.clear(); };
  expect_fails("models/gptj-gptq");
  expect_fails("variants/qwen2");
  expect_fails("variants/llama-biases");

  backend.on_linear = [](LinearWeights& weights) {
    if (auto* matrix = std::get_if<QuantizedMatrix>(&weights.matrix)) {
      std::ranges::sort(matrix->input_order);
    }
  };
  expect_fails("variants/gptq-v2-act-order");
  expect_fails("variants/gptq-mixed");

  backend.on_linear = [](LinearWeights& weights) {
    if (auto* matrix = std::get_if<QuantizedMatrix>(&weights.matrix)) {
      for (uint8_t& zero : matrix->zeros) zero -= zero > 0 ? 1 : 0;
    }
  };
  for (const std::string& name : kQuantizedModels) {
    if (name.find("8bit") == std::string::npos) expect_fails(name);
  }
}

TEST(MistakenModelTest, FailsWithoutTheNormsOfQueriesAndKeys) {
  const ScratchFolder folder;
  folder.CopyFrom(kFixtures / "variants/qwen3");
  folder.Patch("config.json", R"({"model_type": "llama"})");
  RawTensors tensors = folder.ReadTensors();
  std::erase_if(tensors, [](const auto& entry) { return entry.first.ends_with("_norm.weight"); });
  folder.WriteTensors(tensors);
  TamperingBackend backend;
  EXPECT_GT(ErrorOf(backend, folder.path(), 32), GpuTolerance(DType::kBF16, false));
}

}  // namespace
}  // namespace weft
