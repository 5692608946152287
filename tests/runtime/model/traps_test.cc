// A fixture's score means something only if a misreading of its family fails it. Each case here
// plants one, and must exceed the widest tolerance for float weights on the shortest text.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/half.h"
#include "runtime/model/families/families.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/accuracy.h"
#include "tests/runtime/model/tampering_backend.h"

namespace weft {
namespace {

// The places where a mistake can be planted, from the files to the back end.
struct Misreading {
  std::string config;  // A patch.
  std::function<void(RawTensors&)> tensors;
  std::function<void(Inventory&)> inventory;
  std::function<void(ExpertWeights&)> experts;
  std::function<void(AttentionOptions&)> attention;
};

testing::AssertionResult IsCaught(const std::string& fixture, const Misreading& misreading) {
  const ScratchFolder folder;
  folder.CopyFrom("tests/fixtures/families/" + fixture);
  folder.Patch("config.json", "{" + misreading.config + "}");
  if (misreading.tensors) {
    RawTensors tensors = folder.ReadTensors();
    misreading.tensors(tensors);
    folder.WriteTensors(tensors);
  }
  Blueprint model = ReadBlueprint(folder.path()).value();
  if (misreading.inventory) misreading.inventory(model.inventory);
  const absl::StatusOr<ModelFiles> files = ModelFiles::Open(folder.path(), std::move(model));
  if (!files.ok()) return testing::AssertionFailure() << files.status();
  TamperingBackend backend;
  backend.on_experts = misreading.experts;
  backend.on_attention = misreading.attention;
  const double error = ErrorOf(backend, *files, ReadExpected(folder.path()), 32);
  if (error > GpuTolerance(DType::kBF16, false)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the error is only " << error;
}

Misreading Config(std::string patch) { return {.config = std::move(patch)}; }
Misreading TextConfig(const std::string& patch) {
  return Config("\"text_config\":{" + patch + "}");
}

// Changes each bf16 number of the tensors whose names end so.
Misreading Values(const std::string& ending, const std::function<float(float)>& change) {
  return {.tensors = [=](RawTensors& tensors) {
    for (auto& [name, tensor] : tensors) {
      for (size_t i = 0; name.ends_with(ending) && i < tensor.bytes.size() / 2; ++i) {
        char* const values = tensor.bytes.data();
        StoreFloat(change(LoadFloat(values, DType::kBF16, i)), values, DType::kBF16, i);
      }
    }
  }};
}

Misreading Filled(const std::string& ending, float value) {
  return Values(ending, [=](float) { return value; });
}

// In each layer that has both.
Misreading Swapped(const std::string& ending, const std::string& other) {
  return {.tensors = [=](RawTensors& tensors) {
    for (auto& [name, tensor] : tensors) {
      if (!name.ends_with(ending)) continue;
      const auto partner = tensors.find(name.substr(0, name.size() - ending.size()) + other);
      if (partner != tensors.end()) std::swap(tensor, partner->second);
    }
  }};
}

// Moves the first of a tensor's equal parts to its end.
Misreading Rotated(const std::string& ending, size_t parts) {
  return {.tensors = [=](RawTensors& tensors) {
    for (auto& [name, tensor] : tensors) {
      if (!name.ends_with(ending)) continue;
      const size_t size = tensor.bytes.size() / parts;
      tensor.bytes = tensor.bytes.substr(size) + tensor.bytes.substr(0, size);
    }
  }};
}

Misreading NormsRead(NormSpec::Scale right, NormSpec::Scale wrong) {
  return {.inventory = [=](Inventory& inventory) {
    for (NormSpec& norm : inventory.norms) norm.scale = norm.scale == right ? wrong : norm.scale;
  }};
}

Misreading NormsWithoutGains() {
  return {.inventory = [](Inventory& inventory) {
    for (NormSpec& norm : inventory.norms) norm.gain = 1;
  }};
}

Misreading Rotaries(const std::function<void(RotarySpec&)>& change) {
  return {.inventory = [=](Inventory& all) { std::ranges::for_each(all.rotaries, change); }};
}

Misreading Routings(const std::function<void(Routing&)>& change) {
  return {.experts = [=](ExpertWeights& weights) { change(weights.routing); }};
}

Misreading NotRenormalized() {
  return Routings([](Routing& routing) { routing.renormalizes = false; });
}

Misreading WithoutRoutingGains() {
  return Routings([](Routing& routing) { std::ranges::fill(routing.gains, 1); });
}

Misreading UpBeforeGate() {
  return {.experts = [](ExpertWeights& weights) {
    for (LinearWeights& up : weights.up) {
      std::vector<std::byte>& values = std::get<DenseMatrix>(up.matrix).values;
      std::ranges::rotate(values, values.begin() + std::ssize(values) / 2);
      std::ranges::rotate(up.bias, up.bias.begin() + std::ssize(up.bias) / 2);
    }
  }};
}

Misreading UsualScores() {
  return {.attention = [](AttentionOptions& options) { options.scale = 1 / std::sqrt(64.0f); }};
}

const char* const kSecondSlides = R"("layer_types": ["full_attention", "sliding_attention"])";

TEST(TrapTest, Mixtral) {
  EXPECT_TRUE(IsCaught("mixtral", Swapped("w1.weight", "w3.weight")));
  EXPECT_TRUE(IsCaught("mixtral", NotRenormalized()));
  EXPECT_TRUE(IsCaught("mixtral", Config(R"("num_experts_per_tok": 3)")));
  EXPECT_TRUE(IsCaught("mixtral", Config(R"("sliding_window": 13)")));
  EXPECT_TRUE(IsCaught("mixtral", Config(R"("rope_parameters": {"rope_theta": 10000})")));
}

TEST(TrapTest, Qwen3Moe) {
  EXPECT_TRUE(IsCaught("qwen3-moe", Config(R"("norm_topk_prob": true)")));
  EXPECT_TRUE(IsCaught("qwen3-moe", UpBeforeGate()));
}

TEST(TrapTest, Granite) {
  for (const char* fixture : {"granite", "granitemoe"}) {
    EXPECT_TRUE(IsCaught(fixture, Config(R"("embedding_multiplier": 1)")));
    EXPECT_TRUE(IsCaught(fixture, Config(R"("residual_multiplier": 1)")));
    EXPECT_TRUE(IsCaught(fixture, UsualScores()));
    EXPECT_TRUE(IsCaught(fixture, Config(R"("attention_multiplier": 0.01)")));  // Times 1 / 8.
    EXPECT_TRUE(IsCaught(fixture, Config(R"("logits_scaling": 0.333333)")));
  }
  EXPECT_TRUE(IsCaught("granitemoe", WithoutRoutingGains()));
  EXPECT_TRUE(IsCaught("granitemoe", NotRenormalized()));
  EXPECT_TRUE(IsCaught("granitemoe", UpBeforeGate()));
}

TEST(TrapTest, Gemma2) {
  using Scale = NormSpec::Scale;
  EXPECT_TRUE(IsCaught("gemma2", NormsRead(Scale::kOnePlusWeight, Scale::kWeight)));
  // A table that is smaller by the root of 32 undoes the gain, and the head's gain undoes that.
  const float root = std::sqrt(32.0f);
  const auto scaled_head = [=](Inventory& inventory) { inventory.tables.head_gain = root; };
  Misreading unscaled = Values("embed_tokens.weight", [=](float x) { return x / root; });
  unscaled.inventory = scaled_head;
  EXPECT_TRUE(IsCaught("gemma2", unscaled));
  EXPECT_TRUE(IsCaught("gemma2", {.inventory = scaled_head}));
  EXPECT_TRUE(IsCaught(
      "gemma2", Swapped("post_attention_layernorm.weight", "pre_feedforward_layernorm.weight")));
  EXPECT_TRUE(IsCaught("gemma2", Config(R"("hidden_activation": "silu")")));
  EXPECT_TRUE(IsCaught("gemma2", UsualScores()));
  EXPECT_TRUE(IsCaught("gemma2", Config(R"("attn_logit_softcapping": 1000)")));
  EXPECT_TRUE(IsCaught("gemma2", Config(R"("final_logit_softcapping": 1000)")));
  EXPECT_TRUE(IsCaught("gemma2", Config(kSecondSlides)));
}

TEST(TrapTest, Gemma3) {
  const auto sliding = [](const std::string& parameters) {
    return Config(R"("rope_parameters": {"sliding_attention": {)" + parameters + "}}");
  };
  EXPECT_TRUE(IsCaught("gemma3-text", Values("q_norm.weight", [](float w) { return w - 1; })));
  EXPECT_TRUE(IsCaught("gemma3-text", {.attention = [](AttentionOptions& o) { o.softcap = 2; }}));
  EXPECT_TRUE(IsCaught("gemma3-text", Config(R"("final_logit_softcapping": null)")));
  EXPECT_TRUE(
      IsCaught("gemma3-text", Config(R"("layer_types": null, "sliding_window_pattern": null)")));
  EXPECT_TRUE(IsCaught("gemma3-text", sliding(R"("rope_theta": 1e6)")));
  EXPECT_TRUE(IsCaught("gemma3-text", sliding(R"("rope_type": "linear", "factor": 8)")));
  EXPECT_TRUE(IsCaught("gemma3-text", Config(R"("rope_parameters": null)")));
  EXPECT_TRUE(IsCaught("gemma3", {.inventory = [](Inventory& all) { all.tables.softcap = 8; }}));
}

TEST(TrapTest, Gemma4) {
  using Scale = NormSpec::Scale;
  const char* fixture = "gemma4-unified";
  EXPECT_TRUE(IsCaught(fixture, NormsRead(Scale::kWeight, Scale::kOnePlusWeight)));
  EXPECT_TRUE(IsCaught(fixture, UsualScores()));
  EXPECT_TRUE(IsCaught(fixture, {.attention = [](AttentionOptions& o) { o.value_norm = {}; }}));
  EXPECT_TRUE(IsCaught(fixture, TextConfig(R"("final_logit_softcapping": null)")));
  EXPECT_TRUE(IsCaught(fixture, Filled("layer_scalar", 1)));
  // The values of the second layer would be its keys after their norm.
  EXPECT_TRUE(IsCaught(fixture, {.attention = [](AttentionOptions& options) {
                         if (options.window == 0) options.value_norm = options.key_norm;
                       }}));
  EXPECT_TRUE(IsCaught(
      fixture,
      TextConfig(R"("rope_parameters": {"full_attention": {"partial_rotary_factor": 1}})")));
  // The first quarter would turn as a head of its own: in its pairs, and then in its exponents too.
  EXPECT_TRUE(IsCaught(fixture, Rotaries([](RotarySpec& r) { std::erase(r.frequencies, 0); })));
  EXPECT_TRUE(IsCaught(fixture, Rotaries([](RotarySpec& rotary) {
                         if (rotary.frequencies.back() != 0) return;
                         rotary = PlainRotary(RotaryStyle::kHalves, 1e6, 32);
                         rotary.frequencies.resize(64);
                       })));
}

TEST(TrapTest, Gemma4Experts) {
  const char* fixture = "gemma4-experts";
  EXPECT_TRUE(IsCaught(fixture, Swapped("post_feedforward_layernorm_1.weight",
                                        "post_feedforward_layernorm_2.weight")));
  EXPECT_TRUE(IsCaught(
      fixture, Swapped("pre_feedforward_layernorm.weight", "pre_feedforward_layernorm_2.weight")));
  EXPECT_TRUE(IsCaught(fixture, Filled("router.scale", std::sqrt(32.0f))));
  EXPECT_TRUE(IsCaught(fixture, NormsWithoutGains()));
  EXPECT_TRUE(IsCaught(fixture, WithoutRoutingGains()));
  EXPECT_TRUE(IsCaught(fixture, UpBeforeGate()));
}

TEST(TrapTest, Gemma4PerLayer) {
  const char* fixture = "gemma4-per-layer";
  // A shared layer would read the first layer of its type, rather than the last that has keys.
  EXPECT_TRUE(IsCaught(fixture, {.attention = [](AttentionOptions& options) {
                         if (!options.appends && options.window > 0) options.layer = 0;
                       }}));
  EXPECT_TRUE(IsCaught(fixture, Values("embed_tokens_per_layer.weight",
                                       [](float x) { return x / std::sqrt(8.0f); })));
  EXPECT_TRUE(IsCaught(fixture, Filled("per_layer_projection_norm.weight", 0)));
  EXPECT_TRUE(IsCaught(fixture, NormsWithoutGains()));
  EXPECT_TRUE(IsCaught(fixture, Filled("post_per_layer_input_norm.weight", 1)));
}

TEST(TrapTest, Phi3) {
  EXPECT_TRUE(IsCaught("phi3", Rotated("qkv_proj.weight", 3)));
  EXPECT_TRUE(IsCaught("phi3", Rotated("gate_up_proj.weight", 2)));
  EXPECT_TRUE(IsCaught("phi3", Rotaries([](RotarySpec& r) { r.long_frequencies.clear(); })));
  EXPECT_TRUE(IsCaught("phi3", Rotaries([](RotarySpec& r) { r.long_frequencies.resize(32); })));
  EXPECT_TRUE(IsCaught("phi3", Config(R"("rope_parameters": {"attention_factor": 1})")));
  EXPECT_TRUE(IsCaught("phi3", Config(R"("sliding_window": null)")));
}

TEST(TrapTest, GptOss) {
  const auto each_up = [](const std::function<void(LinearWeights&)>& change) {
    return Misreading{
        .experts = [=](ExpertWeights& all) { std::ranges::for_each(all.up, change); }};
  };
  const char* fixture = "gpt-oss";
  EXPECT_TRUE(IsCaught(fixture, Filled("o_proj.bias", 0)));
  EXPECT_TRUE(IsCaught(fixture, Filled("router.bias", 0)));
  EXPECT_TRUE(IsCaught(fixture, Config(kSecondSlides)));
  EXPECT_TRUE(IsCaught(fixture, {.attention = [](AttentionOptions& o) { o.sinks = nullptr; }}));
  EXPECT_TRUE(IsCaught(fixture, Values("sinks", [](float x) { return x / 8; })));
  // Counted twice.
  EXPECT_TRUE(IsCaught(fixture, Values("sinks", [](float x) { return x + std::log(2.0f); })));
  EXPECT_TRUE(IsCaught(fixture, Config(R"("rope_parameters": {"truncate": true})")));
  EXPECT_TRUE(IsCaught(fixture, NotRenormalized()));
  EXPECT_TRUE(IsCaught(fixture, UpBeforeGate()));
  EXPECT_TRUE(IsCaught(fixture, Config(R"("swiglu_limit": 1000)")));
  EXPECT_TRUE(
      IsCaught(fixture, each_up([](LinearWeights& up) { up.activation = Activation::kSiluGate; })));
  // Unweighted, the biases of a token's two experts would count about twice.
  EXPECT_TRUE(IsCaught(fixture, Values("down_proj_bias", [](float x) { return 2 * x; })));
}

TEST(TrapTest, Glm4Moe) {
  const char* fixture = "glm4-moe";
  EXPECT_TRUE(
      IsCaught(fixture, Rotaries([](RotarySpec& r) { r.style = RotaryStyle::kInterleaved; })));
  EXPECT_TRUE(IsCaught(fixture, Config(R"("rope_parameters": {"partial_rotary_factor": 1})")));
  EXPECT_TRUE(IsCaught(fixture, Routings([](Routing& routing) { routing.biases.clear(); })));
  // The biases would count in the weights too. A chosen expert's score is about 0.7.
  EXPECT_TRUE(IsCaught(fixture, Routings([](Routing& routing) {
                         for (size_t expert = 0; expert < routing.gains.size(); ++expert) {
                           routing.gains[expert] *= 1 + routing.biases[expert] / 0.7f;
                         }
                       })));
  EXPECT_TRUE(IsCaught(fixture, Config(R"("n_group": 1, "topk_group": 1)")));
  EXPECT_TRUE(IsCaught(fixture, Config(R"("norm_topk_prob": false)")));
  EXPECT_TRUE(IsCaught(fixture, Config(R"("routed_scaling_factor": 1)")));
  EXPECT_TRUE(IsCaught(
      fixture, Values("shared_experts.down_proj.weight", [](float x) { return 2.5f * x; })));
}

TEST(TrapTest, Olmo3) {
  // Each branch would have a norm before it too.
  EXPECT_TRUE(IsCaught("olmo3", {.inventory = [](Inventory& inventory) {
                         for (NormSpec& norm : inventory.norms) norm.kind = NormKind::kRms;
                       }}));
  EXPECT_TRUE(IsCaught("olmo3", Config(R"("layer_types": null)")));
  EXPECT_TRUE(IsCaught("olmo3", Config(R"("rope_parameters": null)")));
  EXPECT_TRUE(IsCaught("olmo3", Config(R"("rope_parameters": {"sliding_attention":
      {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128}})")));
}

TEST(TrapTest, Ministral3) {
  EXPECT_TRUE(IsCaught("ministral3", Config(R"("rope_parameters": {"llama_4_scaling_beta": 0})")));
  EXPECT_TRUE(IsCaught("ministral3", Config(R"("rope_parameters": {"mscale_all_dim": null})")));
  // The steps would come half as often.
  EXPECT_TRUE(IsCaught("ministral3", Rotaries([](RotarySpec& r) { r.original_context *= 2; })));
}

}  // namespace
}  // namespace weft
