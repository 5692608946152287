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
  std::function<void(LatentWeights&)> latent;
  std::function<void(DeltaWeights&)> delta;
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
  backend.on_latent = misreading.latent;
  backend.on_delta = misreading.delta;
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

Misreading Selections(const std::string& ending, const std::function<void(Selection&)>& change) {
  return {.inventory = [=](Inventory& inventory) {
    for (ProjectionSpec& projection : inventory.projections) {
      for (LinearSpec& part : projection.parts) {
        if (part.module.ends_with(ending)) change(part.selection);
      }
    }
  }};
}

// As if each field were whole before the next began.
void InOneRun(Selection& selection) {
  for (Selection::Field& field : selection.fields) {
    field = {field.first * selection.runs, field.count * selection.runs};
  }
  selection.runs = 1;
}

// Exchanges the second and the third of a tensor's last four parts, each of `rows` rows.
void SwapMiddleHeads(RawTensor& tensor, size_t rows) {
  const size_t size = tensor.bytes.size() / tensor.shape[0] * rows;
  char* const third = tensor.bytes.data() + tensor.bytes.size() - 2 * size;
  std::swap_ranges(third - size, third, third);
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
  // Layers that keep all their pages lie in one cache, where an index is enough to confuse them.
  Misreading first_layer = {.inventory = [](Inventory& inventory) {
    for (PagesSpec& pages : inventory.paged_layers) pages.window = 0;
  }};
  EXPECT_FALSE(IsCaught(fixture, first_layer));
  first_layer.attention = [](AttentionOptions& options) {
    if (!options.appends && options.window > 0) options.layer = 0;
  };
  EXPECT_TRUE(IsCaught(fixture, first_layer));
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

TEST(TrapTest, Qwen35Attention) {
  using Scale = NormSpec::Scale;
  const char* fixture = "qwen3.5";
  EXPECT_TRUE(IsCaught(fixture, NormsRead(Scale::kOnePlusWeight, Scale::kWeight)));
  EXPECT_TRUE(IsCaught(fixture, Values("q_norm.weight", [](float w) { return w - 1; })));
  EXPECT_TRUE(IsCaught(fixture, TextConfig(R"("rope_parameters": {"partial_rotary_factor": 1})")));
  EXPECT_TRUE(
      IsCaught(fixture, Rotaries([](RotarySpec& r) { r.style = RotaryStyle::kInterleaved; })));
  EXPECT_TRUE(IsCaught(fixture, Selections("q_proj", InOneRun)));
  // The gate would come before the query.
  EXPECT_TRUE(
      IsCaught(fixture, Selections("q_proj", [](Selection& s) { s.fields[0].first ^= 64; })));
  EXPECT_TRUE(IsCaught(fixture, {.inventory = [](Inventory& inventory) {
                         for (ProjectionSpec& spec : inventory.projections) {
                           if (spec.activation == Activation::kSigmoid)
                             spec.activation = Activation::kSilu;
                         }
                       }}));
}

TEST(TrapTest, Qwen35DeltaNet) {
  const char* fixture = "qwen3.5";
  EXPECT_TRUE(IsCaught(fixture, Values("linear_attn.norm.weight", [](float w) { return 1 + w; })));
  EXPECT_TRUE(IsCaught(fixture, Swapped("in_proj_a.weight", "in_proj_b.weight")));
  EXPECT_TRUE(IsCaught(fixture, Filled("dt_bias", 0)));
  EXPECT_TRUE(IsCaught(fixture, Filled("A_log", -50)));  // No decay.
  EXPECT_TRUE(
      IsCaught(fixture, Values("A_log", [](float x) { return std::log(std::abs(x) + 1e-6f); })));
  EXPECT_TRUE(IsCaught(fixture, Filled("in_proj_b.weight", 0)));
  // The first tap would be the current token's.
  EXPECT_TRUE(IsCaught(fixture, {.delta = [](DeltaWeights& weights) {
                         for (auto taps = weights.taps.begin(); taps != weights.taps.end();
                              taps += DeltaShape::kTaps) {
                           std::reverse(taps, taps + DeltaShape::kTaps);
                         }
                       }}));
  // After the norm, this is all that remains of not dividing the queries by the root of their size.
  EXPECT_TRUE(
      IsCaught(fixture, {.delta = [](DeltaWeights& weights) { weights.norm.epsilon /= 32; }}));
  // Value heads 0 and 2 would share a key head. So the middle two change places in all their
  // tensors.
  EXPECT_TRUE(IsCaught(fixture, {.tensors = [](RawTensors& tensors) {
                         for (auto& [name, tensor] : tensors) {
                           if (name.find("linear_attn") == std::string::npos ||
                               name.ends_with("norm.weight"))
                             continue;
                           if (!name.ends_with("out_proj.weight")) {
                             SwapMiddleHeads(tensor, tensor.shape[0] == 4 ? 1 : 32);
                             continue;
                           }
                           for (size_t row = 0; row < tensor.bytes.size(); row += 256) {
                             std::swap_ranges(&tensor.bytes[row + 64], &tensor.bytes[row + 128],
                                              &tensor.bytes[row + 128]);
                           }
                         }
                       }}));
}

TEST(TrapTest, Qwen35Experts) {
  const char* fixture = "qwen3.5-moe";
  EXPECT_TRUE(IsCaught(fixture, NotRenormalized()));
  EXPECT_TRUE(IsCaught(fixture, UpBeforeGate()));
  // The shared expert would have no gate.
  EXPECT_TRUE(IsCaught(fixture, Routings([](Routing& routing) { routing.renormalizes = true; })));
}

TEST(TrapTest, Qwen3Next) {
  EXPECT_TRUE(IsCaught("qwen3-next", Selections("in_proj_qkvz", InOneRun)));
  EXPECT_TRUE(IsCaught("qwen3-next", Selections("in_proj_ba", InOneRun)));
  EXPECT_TRUE(IsCaught("qwen3-next", Config(R"("norm_topk_prob": true)")));
}

TEST(TrapTest, LatentAttention) {
  const char* fixture = "deepseek-v3";
  EXPECT_TRUE(IsCaught(fixture, Config(R"("rope_interleave": false)")));
  EXPECT_TRUE(IsCaught("glm4-moe-lite", Config(R"("rope_interleave": true)")));
  EXPECT_TRUE(IsCaught("glm4-moe-lite", Filled("kv_a_proj_with_mqa.bias", 0)));
  // The scores would lack YaRN's gain, or have it once, or be scaled by the cached width.
  const float gain = 1 + 0.15f * std::log(4.0f);
  for (const float factor : {1 / (gain * gain), 1 / gain, std::sqrt(80.0f / 576)}) {
    EXPECT_TRUE(IsCaught(fixture, {.latent = [=](LatentWeights& w) { w.scale *= factor; }}));
  }
  EXPECT_TRUE(
      IsCaught(fixture, Rotaries([](RotarySpec& r) { r.amplitude = 1 + 0.1f * std::log(4.0f); })));
  // The two inner norms would take rms_norm_eps.
  EXPECT_TRUE(IsCaught(fixture, {.latent = [](LatentWeights& w) { w.norm.epsilon = 0.01; }}));
  EXPECT_TRUE(IsCaught(fixture, {.inventory = [](Inventory& inventory) {
                         for (NormSpec& norm : inventory.norms) norm.epsilon = 0.01;
                       }}));
  // The rotated channels would come first in a query, or in what is cached.
  EXPECT_TRUE(IsCaught(fixture, Selections("q_b_proj", [](Selection& s) {
                         s = {1, {{64, 16}, {0, 64}, {144, 16}, {80, 64}}};
                       })));
  EXPECT_TRUE(IsCaught(fixture, Rotated("kv_a_proj_with_mqa.weight", 9)));
  // All keys would come before all values.
  EXPECT_TRUE(IsCaught(fixture, {.tensors = [](RawTensors& tensors) {
                         for (auto& [name, tensor] : tensors) {
                           if (name.ends_with("kv_b_proj.weight")) SwapMiddleHeads(tensor, 16);
                         }
                       }}));
}

// Glm4Moe has the rest, since these families share its code.
TEST(TrapTest, DeepseekExperts) {
  for (const char* fixture : {"deepseek-v3", "glm4-moe-lite"}) {
    EXPECT_TRUE(IsCaught(fixture, WithoutRoutingGains()));
    EXPECT_TRUE(IsCaught(fixture, NotRenormalized()));
    EXPECT_TRUE(IsCaught(fixture, Config(R"("n_group": 1)")));
  }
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
