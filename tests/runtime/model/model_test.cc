// Whole models against float32 transformers, teacher-forced.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/checkpoint/quantization_config.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/accuracy.h"
#include "tests/runtime/model/runner.h"
#include "tests/runtime/model/tampering_backend.h"

namespace weft {
namespace {

const std::filesystem::path kFixtures = "tests/fixtures";

// Every fixture is found by its folder, so a new one is tested without being listed.
std::vector<std::string> FindModels(bool quantized) {
  std::vector<std::string> names;
  for (const char* group : {"models", "variants", "families", "formats"}) {
    for (const auto& entry : std::filesystem::directory_iterator(kFixtures / group)) {
      const WeightFormat format = ReadQuantizationConfig(entry.path()).value().format;
      if ((format != WeightFormat::kFloat) != quantized) continue;
      names.push_back(entry.path().lexically_relative(kFixtures));
    }
  }
  EXPECT_FALSE(names.empty());
  return names;
}

class ModelTest : public AccuracyTest {};

TEST_P(ModelTest, MatchesTransformersWithFloatWeights) {
  for (const std::string& name : FindModels(/*quantized=*/false)) {
    EXPECT_LT(ErrorOf(backend(), kFixtures / name, tokens()), Allowed(false)) << name;
  }
}

TEST_P(ModelTest, MatchesTransformersWithQuantizedWeights) {
  for (const std::string& name : FindModels(/*quantized=*/true)) {
    EXPECT_LT(ErrorOf(backend(), kFixtures / name, tokens()), Allowed(true)) << name;
  }
}

// transformers was given weights that a few lines of PyTorch had rounded by the documented rule. So
// the rounding of the weights is no part of the error, and four bits get no more room than eight.
TEST_P(ModelTest, MatchesTransformersWhenQuantizedAtLoad) {
  for (const auto& [name, quantize, rounded] :
       {std::tuple("models/gptj-f16", Quantize::kInt8, "gptj-f16-int8"),
        {"variants/qwen2", Quantize::kInt8, "qwen2-int8"},
        {"models/llama-bf16", Quantize::kInt4, "llama-bf16-int4"}}) {
    EXPECT_LT(ErrorOf(backend(), ModelFiles::Open(kFixtures / name).value(),
                      ReadExpected(kFixtures / "rounded" / rounded), tokens(),
                      {quantize, HeadDType::kInt8}),
              Allowed(true))
        << name;
  }
}

// The scores above come almost wholly from one step. Here each token has a step of its own, so that
// it reads the state and the latents that earlier steps have stored.
TEST_P(ModelTest, DecodesAsItPrefills) {
  constexpr int kTokens = 8;
  for (const char* name : {"families/qwen3.5", "families/deepseek-v3"}) {
    const std::vector<int32_t> text = ReadExpected(kFixtures / name).text;
    const auto logprobs = [&](int batch_tokens) {
      GeneratorOptions options = OptionsFor(kTokens + 1);
      options.max_batch_tokens = batch_tokens;
      Runner runner(LoadModel(kFixtures / name, backend(), options).value(), options);
      std::vector<float> all;
      for (const SampleResult& result : runner.Score(std::span(text).first(kTokens + 1), 0)) {
        all.push_back(result.chosen.logprob);
      }
      EXPECT_EQ(all.size(), kTokens);
      return all;
    };
    EXPECT_EQ(logprobs(1), logprobs(kTokens)) << name;
  }
}

WEFT_TEST_ON_DEVICES(ModelTest);

// With quantized weights written out in f32, the CPU rounds nothing to int8. That checks the
// reading of a format 40 times more closely.
TEST(ExactModelTest, ReadsEachFormatAsItsQuantizerDoes) {
  TamperingBackend backend;
  backend.on_linear = WriteOutInF32;
  backend.on_experts = [&](ExpertWeights& experts) {
    std::ranges::for_each(experts.up, backend.on_linear);
    std::ranges::for_each(experts.down, backend.on_linear);
  };
  for (const std::string& name : FindModels(/*quantized=*/true)) {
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
      {"models/llama-bf16",
       R"("is_causal": true, "per_layer_config": {}, "num_kv_shared_layers": 0)"},
      {"variants/ministral", R"("model_type": "mistral")"},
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
      {"variants/ministral", R"("layer_types": null)"},
      {"variants/llama-gelu", R"("hidden_act": "silu")"},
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
  for (const std::string& name : FindModels(/*quantized=*/true)) {
    // formats_test.cc has the misreadings of that folder.
    if (name.find("8bit") == std::string::npos && !name.starts_with("formats")) expect_fails(name);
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
