// How the families read config.json: its older spellings, what it may leave out, and what is
// refused.
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/model/families/families.h"
#include "tests/runtime/checkpoint/scratch_folder.h"
#include "tests/runtime/model/accuracy.h"
#include "tests/runtime/model/runner.h"
#include "tests/runtime/model/tampering_backend.h"

namespace weft {
namespace {

const std::string kFamilies = "tests/fixtures/families/";

std::string InText(const std::string& patch) { return "\"text_config\": {" + patch + "}"; }

class FamiliesTest : public testing::Test {
 protected:
  void StartFrom(const std::string& fixture, const std::string& patch = "") {
    folder_.CopyFrom(kFamilies + fixture);
    folder_.Patch("config.json", "{" + patch + "}");
  }

  double Error() { return ErrorOf(backend_, folder_.path(), 32); }

  Blueprint Compose(const std::string& config) {
    folder_.Write("config.json", "{" + config + "}");
    return ReadBlueprint(folder_.path()).value();
  }

  ScratchFolder folder_;
  TamperingBackend backend_;
};

TEST_F(FamiliesTest, ReadsOtherSpellingsOfTheSameModel) {
  const std::string older_gemma4 =
      R"("per_layer_config": null, "rope_parameters": null, "layer_types": null)";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"deepseek-v3", R"("rope_parameters": null, "rope_interleave": null, "head_dim": null,
                         "routed_scaling_factor": null, "scoring_func": "sigmoid", "moe_layer_freq": 1,
                         "rope_scaling": {"type": "yarn", "factor": 4, "mscale": 1,
                         "mscale_all_dim": 1.5, "original_max_position_embeddings": 128})"},
      {"glm4-moe-lite", R"("routed_scaling_factor": null, "kv_lora_rank": null)"},
      {"olmo3", R"("rope_parameters": {"full_attention": null, "sliding_attention": null,
                   "rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128})"},
      {"qwen3-next", R"("layer_types": null, "full_attention_interval": 2, "rope_parameters": null,
                        "partial_rotary_factor": null)"},
      {"qwen3.5", InText(R"("model_type": null, "output_gate_type": "swish")")},
      {"qwen3.5-moe", InText(R"("layer_types": null, "full_attention_interval": 2)")},
      {"gemma2", R"("layer_types": null, "hidden_activation": null, "hidden_act": "gelu")"},
      {"gemma3", InText(R"("layer_types": null, "rope_parameters": null, "model_type": null,
                           "rope_scaling": {"rope_type": "linear", "factor": 8})")},
      {"gemma3-text", R"("rope_parameters": {"full_attention": {"rope_type": "default"}},
                         "rope_scaling": {"type": "linear", "factor": 8}, "rope_theta": 5,
                         "rope_local_base_freq": 5)"},
      {"gemma4-experts", InText(older_gemma4)},
      {"gemma4-experts", InText(R"("layer_types": ["sliding_attention", "sliding_attention"])")},
      {"gemma4-per-layer", R"("per_layer_config": null, "global_head_dim": 64,
                              "num_global_key_value_heads": 7)"},
      {"gemma4-unified",
       InText(older_gemma4 + R"(, "global_head_dim": 128, "num_global_key_value_heads": 1)")},
      {"gemma4-unified", InText(R"("per_layer_config":
           {"1": null, "00": {"head_dim": 64}, "01": {"head_dim": 128, "num_key_value_heads": 1}})")},
      {"glm4-moe", R"("rope_parameters": null, "partial_rotary_factor": null)"},
      {"gpt-oss", R"("layer_types": null, "rope_parameters": null, "swiglu_alpha": null,
                     "swiglu_limit": null, "rope_scaling": {"rope_type": "yarn", "factor": 4,
                     "original_max_position_embeddings": 32, "truncate": false})"},
      {"mistral3", R"("tie_word_embeddings": true)"},
      {"mixtral", R"("rope_parameters": null, "num_local_experts": null, "num_experts": 4)"},
      {"olmo3", R"("rope_parameters": null, "rope_theta": 500000, "rope_scaling":
                   {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128})"},
      {"phi3", R"("rope_parameters": {"rope_type": null, "type": "su",
                  "partial_rotary_factor": null, "original_max_position_embeddings": null})"},
      {"phi3",
       R"("rope_parameters": {"rope_type": "yarn", "original_max_position_embeddings": 99})"},
      {"qwen3-moe", R"("mlp_only_layers": null, "decoder_sparse_step": 2, "sliding_window": 8,
                       "norm_topk_prob": null, "num_local_experts": null, "num_experts": 6)"},
  };
  for (const auto& [fixture, patch] : cases) {
    StartFrom(fixture, patch);
    EXPECT_LT(Error(), CpuTolerance(false)) << fixture << " with " << patch;
  }
}

TEST_F(FamiliesTest, PassesOverTensorsThatTransformersDoes) {
  for (const auto& [fixture, name] :
       {std::pair("glm4-moe", "model.layers.2.eh_proj.weight"),
        {"deepseek-v3", "model.layers.2.eh_proj.weight"},
        {"glm4-moe-lite", "model.layers.1.eh_proj.weight"},
        {"qwen3-next", "mtp.fc.weight"},
        {"gemma4-per-layer", "model.layers.3.self_attn.k_proj.weight"},
        {"gemma4-per-layer", "model.layers.4.self_attn.k_norm.weight"}}) {
    StartFrom(fixture);
    RawTensors tensors = folder_.ReadTensors();
    tensors[name] = tensors.at("model.norm.weight");
    folder_.WriteTensors(tensors);
    EXPECT_LT(Error(), CpuTolerance(false)) << name;

    tensors["model.layers.20.eh_proj.weight"] = tensors[name];
    folder_.WriteTensors(tensors);
    EXPECT_FALSE(ModelFiles::Open(folder_.path()).ok());
  }
}

TEST_F(FamiliesTest, NeedsNoDenseWidthWhereAllLayersHaveExperts) {
  StartFrom("qwen3-moe", R"("intermediate_size": null, "mlp_only_layers": null)");
  EXPECT_EQ(ReadBlueprint(folder_.path()).value().inventory.experts.size(), 2);
}

TEST_F(FamiliesTest, TakesOneFlatBaseForBothTypesOfLayer) {
  StartFrom("olmo3", R"("rope_parameters": null, "rope_theta": 1234)");
  const Blueprint older = ReadBlueprint(folder_.path()).value();
  folder_.Patch("config.json", R"({"rope_theta": null, "rope_parameters": {"rope_theta": 1234}})");
  EXPECT_EQ(ReadBlueprint(folder_.path()).value().inventory.rotaries, older.inventory.rotaries);
}

// As transformers has them in memory, as GPTQModel cuts them, and as other families have them.
TEST_F(FamiliesTest, FindsGranitesExpertsInEachArrangement) {
  StartFrom("granitemoe");
  const RawTensors released = folder_.ReadTensors();
  const double error = Error();
  enum Arrangement { kStacks, kSlices, kModules };
  for (const Arrangement arrangement : {kStacks, kSlices, kModules}) {
    RawTensors tensors;
    for (const auto& [name, tensor] : released) {
      const std::string block = name.substr(0, name.find("_moe.") + 5);
      const bool is_up = name.ends_with("input_linear.weight");
      if (!is_up && !name.ends_with("output_linear.weight")) {
        const bool is_router = name.ends_with("router.layer.weight");
        tensors[is_router && arrangement != kSlices ? block + "router.weight" : name] = tensor;
        continue;
      }
      if (arrangement == kStacks) {
        tensors[block + (is_up ? "experts.gate_up_proj" : "experts.down_proj")] = tensor;
        continue;
      }
      const int parts = is_up && arrangement == kModules ? 2 : 1;
      const size_t size = tensor.bytes.size() / 4 / parts;
      for (int i = 0; i < 4 * parts; ++i) {
        const char* part = !is_up ? "down" : i % 2 == 0 ? "gate" : "up";
        const std::string module =
            arrangement == kSlices ? absl::StrCat(name.substr(0, name.rfind('.') + 1), i, ".linear")
                                   : absl::StrCat(block, "experts.", i / parts, ".", part, "_proj");
        tensors[module + ".weight"] = {tensor.type,
                                       {tensor.shape[1] / parts, tensor.shape[2]},
                                       tensor.bytes.substr(i * size, size)};
      }
    }
    folder_.WriteTensors(tensors);
    EXPECT_EQ(Error(), error) << arrangement;
  }
}

TEST_F(FamiliesTest, PassesOverTheCacheScalesOfADenseFile) {
  StartFrom("mixtral", R"("quantization_config": {"quant_method": "compressed-tensors",
      "format": "dense", "config_groups": {}, "kv_cache_scheme": {"num_bits": 8, "type": "float"}})");
  RawTensors tensors = folder_.ReadTensors();
  tensors["model.layers.0.self_attn.k_scale"] = {"F32", {1}, BytesOf(std::vector{0.5f})};
  folder_.WriteTensors(tensors);
  EXPECT_LT(Error(), CpuTolerance(false));
}

TEST_F(FamiliesTest, RefusesADecayRateBeyondAnyFloat) {
  StartFrom("qwen3-next");
  RawTensors tensors = folder_.ReadTensors();
  tensors.at("model.layers.0.linear_attn.A_log") = {"F32", {4}, BytesOf(std::vector(4, 100.0f))};
  folder_.WriteTensors(tensors);
  const std::string message(LoadModel(folder_.path(), backend_, OptionsFor(16)).status().message());
  EXPECT_NE(message.find("beyond any float"), std::string::npos) << message;
}

// The numbers are those of transformers' configuration classes.
TEST_F(FamiliesTest, GivesATextConfigTheDefaultsOfItsClass) {
  struct Case {
    std::string config;
    std::vector<int> sizes;  // Layers, hidden size, vocabulary, context, and KV bytes for a token.
    bool tied;
  };
  const std::vector<Case> cases = {
      {R"("model_type": "gemma3", "text_config": {"rope_scaling": {"type": "linear", "factor": 8}})",
       {26, 2304, 262208, 131072, 26 * 4 * 256 * 4},
       true},
      {R"("model_type": "gemma4", "text_config": {"num_kv_shared_layers": 18})",
       {30, 2304, 262144, 131072, (10 * 256 + 2 * 512) * 4 * 4},
       true},
      {R"("model_type": "gemma4_unified", "text_config": {}, "tie_word_embeddings": false)",
       {30, 2304, 262144, 262144, (25 * 256 + 5 * 512) * 4 * 4},
       false},
      {R"("model_type": "qwen3_5", "text_config": {})",
       {32, 4096, 248320, 32768, 8 * 4 * 256 * 4},
       false},
      {R"("model_type": "qwen3_5_moe", "text_config": {})",
       {40, 2048, 248320, 32768, 10 * 2 * 256 * 4},
       false},
      {R"("model_type": "mistral3", "text_config": {})",
       {32, 4096, 32000, 131072, 32 * 8 * 128 * 4},
       false},
      {R"("model_type": "mistral3", "text_config": {"model_type": "ministral3"},
          "tie_word_embeddings": true)",
       {34, 4096, 131072, 262144, 34 * 8 * 128 * 4},
       true}};
  for (const auto& [config, sizes, tied] : cases) {
    const auto [whole, inventory, stages] = Compose(config);
    const auto bytes = static_cast<int>(inventory.CacheBytesPerToken(DType::kF16, /*int8=*/false));
    EXPECT_EQ(
        (std::vector{whole.layers, whole.hidden_size, whole.vocabulary, whole.context, bytes}),
        sizes)
        << config;
    EXPECT_EQ(inventory.tables.tied, tied) << config;
    EXPECT_EQ(whole.overflows_f16, whole.architecture.starts_with("gemma")) << config;
  }
}

// These two have a scaling even if the file names none. The first settings are gpt-oss's as
// released.
TEST_F(FamiliesTest, KnowsTheUsualRotaryScalings) {
  for (const auto& [fixture, parameters] :
       {std::pair("gpt-oss", R"("rope_theta": 150000, "factor": 32, "truncate": false,
                                "original_max_position_embeddings": 4096)"),
        {"ministral3", R"("factor": 16, "original_max_position_embeddings": 16384,
                          "llama_4_scaling_beta": 0.1)"}}) {
    StartFrom(fixture, std::string(R"("rope_parameters": {)") + parameters + "}");
    const Blueprint spelt_out = ReadBlueprint(folder_.path()).value();
    StartFrom(fixture, R"("rope_parameters": null)");
    EXPECT_EQ(ReadBlueprint(folder_.path()).value().inventory.rotaries,
              spelt_out.inventory.rotaries);
  }
}

TEST_F(FamiliesTest, FindsTheTypeAtEitherLevel) {
  const std::string inner = R"("model_type": "gemma3", "text_config": {"torch_dtype": "float32"})";
  EXPECT_EQ(Compose(inner).config.dtype, DType::kF32);
  EXPECT_EQ(Compose(inner + R"(, "dtype": "bfloat16")").config.dtype, DType::kBF16);
}

// The fixture's original context is 24.
TEST_F(FamiliesTest, DigestFollowsTheChoiceOfLongRopeFactors) {
  const auto digest = [&](int context) {
    return LoadModel(kFamilies + "phi3", backend_, OptionsFor(context)).value()->model->digest();
  };
  EXPECT_EQ(digest(16), digest(24));
  EXPECT_NE(digest(24), digest(25));
  EXPECT_EQ(digest(25), digest(64));
}

TEST_F(FamiliesTest, DigestFollowsEverySetting) {
  const auto digest = [&] {
    return LoadModel(folder_.path(), backend_, OptionsFor(32)).value()->model->digest();
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"deepseek-v3", R"("rope_interleave": false)"},
      {"deepseek-v3", R"("rope_parameters": {"mscale": 3, "mscale_all_dim": 3})"},
      {"qwen3-next", R"("rms_norm_eps": 0.001)"},
      {"gemma2", R"("attn_logit_softcapping": 3.000001)"},
      {"gemma2", R"("final_logit_softcapping": 9)"},
      {"gemma3-text", R"("rope_parameters": {"sliding_attention": {"rope_theta": 10001}})"},
      {"glm4-moe", R"("topk_group": 3)"},
      {"gpt-oss", R"("swiglu_limit": 8)"},
      {"granite", R"("attention_multiplier": 0.0800001)"},
      {"granite", R"("embedding_multiplier": 2)"},
      {"granite", R"("logits_scaling": 2)"},
      {"granite", R"("residual_multiplier": 2)"},
      {"ministral3", R"("rope_parameters": {"llama_4_scaling_beta": 0.3})"},
      {"qwen3-moe", R"("norm_topk_prob": true)"}};
  for (const auto& [fixture, patch] : cases) {
    StartFrom(fixture);
    const uint64_t before = digest();
    StartFrom(fixture, patch);
    EXPECT_NE(digest(), before) << patch;
  }
}

TEST_F(FamiliesTest, RefusesSettingsByName) {
  struct Case {
    std::string fixture;
    std::string patch;
    std::string cause;
  };
  const std::vector<Case> cases = {
      {"deepseek-v3", R"("index_topk": 2048)", "sparse attention"},
      {"deepseek-v3", R"("scoring_func": "softmax")", "scoring_func is"},
      {"deepseek-v3", R"("topk_method": "greedy")", "topk_method is"},
      {"deepseek-v3", R"("moe_layer_freq": 2)", "moe_layer_freq is 2"},
      {"deepseek-v3", R"("topk_group": null)", "topk_group is required"},
      {"deepseek-v3", R"("kv_lora_rank": 2048)", "from 1 to 1024"},
      {"deepseek-v3", R"("kv_lora_rank": 100)", "a multiple of 8"},
      {"deepseek-v3", R"("q_lora_rank": 0)", "q_lora_rank is 0"},
      {"deepseek-v3", R"("head_dim": 96)", "must equal qk_rope_head_dim"},
      {"glm4-moe-lite", R"("mlp_layer_types": ["sparse", "dense"])", "dense or sparse for each"},
      {"glm4-moe-lite", R"("partial_rotary_factor": 0.5)", "rotates whole heads"},
      {"qwen3-next", R"("linear_conv_kernel_dim": 3)", "has 4 taps"},
      {"qwen3-next", R"("linear_key_head_dim": 48)", "a multiple of 32"},
      {"qwen3-next", R"("linear_num_value_heads": 3)", "a multiple of 2"},
      {"qwen3-next", R"("linear_num_key_heads": 0)", "linear_num_key_heads is 0"},
      {"qwen3-next", R"("layer_types": null)", "at least one layer"},
      {"qwen3-next", R"("layer_types": ["full_attention", "sliding_attention"])",
       "full_attention or linear_attention"},
      {"qwen3.5", InText(R"("hidden_act": "gelu_new")"), "implements only silu"},
      {"qwen3.5", InText(R"("output_gate_type": "sigmoid")"), "output_gate_type is"},
      {"qwen3.5", InText(R"("attn_output_gate": false)"), "attn_output_gate is false"},
      {"gemma2", R"("attn_logit_softcapping": 0)", "attn_logit_softcapping is 0"},
      {"gemma2", R"("query_pre_attn_scalar": -1)", "query_pre_attn_scalar is -1"},
      {"gemma2", R"("hidden_activation": "gelu")", "hidden_activation is"},
      {"gemma3", R"("text_config": null)", "text_config is required"},
      {"gemma3", R"("text_config": 3)", "text_config is 3"},
      {"gemma3", R"("architectures": ["Gemma3ForSequenceClassification"])", "only text generators"},
      {"gemma3", R"("is_causal": false)", "is_causal is false"},
      {"gemma3", InText(R"("use_bidirectional_attention": true)"), "text_config.use_bidirectional"},
      {"gemma3", InText(R"("num_kv_shared_layers": 1)"), "num_kv_shared_layers is 1"},
      {"gemma3-text", R"("sliding_window_pattern": 0)", "sliding_window_pattern is 0"},
      {"gemma3-text", R"("rope_scaling": {"type": "yarn"})", "have a scaling already"},
      {"gemma4-experts", InText(R"("use_bidirectional_attention": "all")"), R"(is "all")"},
      {"gemma4-experts", InText(R"("top_k_experts": null)"), "top_k_experts is required"},
      {"gemma4-experts", InText(R"("per_layer_config": {"2": {}})"), "one of the 2 layers"},
      {"gemma4-experts", InText(R"("per_layer_config": {"1": {"skip": ["mlp"]}})"), "1.skip is"},
      {"gemma4-experts", InText(R"("per_layer_config": {"1": {"head_dim": 1}})"), "even head"},
      {"gemma4-experts", InText(R"("num_kv_shared_layers": 1)"), "no unshared layer"},
      {"gemma4-per-layer", R"("num_kv_shared_layers": 5)", "from 0 to 4"},
      {"gemma4-per-layer", R"("per_layer_config": {"4": {"head_dim": 128}})", "no unshared layer"},
      {"gemma4-per-layer", R"("hidden_size_per_layer_input": 12)", "a multiple of 8"},
      {"gemma4-per-layer", R"("vocab_size_per_layer_input": 256)", "must equal vocab_size"},
      {"gemma4-per-layer", R"("kv_sharing_modes": ["store"])", "kv_sharing_modes is"},
      {"gemma4-unified", InText(R"("enable_moe_block": true)"), "enable_moe_block is true"},
      {"glm4-moe", R"("n_group": 0)", "n_group is 0"},
      {"glm4-moe", R"("n_group": 2)", "groups of at least two"},
      {"glm4-moe", R"("n_group": 9)", "groups of at least two"},
      {"glm4-moe", R"("topk_group": 4)", "topk_group is 4"},
      {"glm4-moe", R"("num_experts_per_tok": 7)", "must hold a token's 7 experts"},
      {"glm4-moe", R"("n_shared_experts": 1e9)", "n_shared_experts is"},
      {"glm4-moe", R"("rope_parameters": {"partial_rotary_factor": 0.3})", "must leave pairs"},
      {"glm4-moe", R"("rope_parameters": {"partial_rotary_factor": 0})", "must leave pairs"},
      {"gpt-oss", R"("swiglu_alpha": 1)", "swiglu_alpha is 1"},
      {"granite", R"("logits_scaling": 0)", "logits_scaling is 0"},
      {"granitemoe", R"("model_type": "granitemoehybrid")", "Weft runs the architectures"},
      {"mistral3", InText(R"("model_type": "mistral4")"),
       R"(text_config.model_type is "mistral4")"},
      {"mistral3", InText(R"("rope_parameters": {"llama_4_scaling_beta": 0.1})"),
       "scaling_beta is"},
      {"mixtral", R"("num_local_experts": 1025)", "from 1 to 1024"},
      {"mixtral", R"("num_local_experts": 64, "num_experts_per_tok": 33)", "from 1 to 32"},
      {"mixtral", R"("num_experts_per_tok": 5)", "cannot have 5 of 4 experts"},
      {"olmo3", R"("rope_parameters": {"factor": 2})", "belongs under full_attention"},
      {"phi3", R"("rope_parameters": {"long_factor": [1, 2]})", "each of the 24 pairs"},
      {"phi3", R"("rope_parameters": {"long_mscale": 1.2})", "long_mscale is 1.2"},
      {"qwen3-moe", R"("decoder_sparse_step": 0)", "decoder_sparse_step is 0"}};
  for (const auto& [fixture, patch, cause] : cases) {
    StartFrom(fixture, patch);
    const std::string message(ReadBlueprint(folder_.path()).status().message());
    EXPECT_NE(message.find(cause), std::string::npos) << patch << " gives " << message;
  }
}

// transformers takes the short factors while a sequence is within the original context. Weft takes
// them if the context limit is, and ErrorOf sets that limit to the text's length.
class LongRopeTest : public AccuracyTest {};

TEST_P(LongRopeTest, MatchesTransformersWithinTheOriginalContext) {
  const std::string folder = kFamilies + "phi3";
  EXPECT_LT(ErrorOf(backend(), ModelFiles::Open(folder).value(),
                    ReadExpected(folder, "scored_short"), tokens()),
            Allowed(false));
}

WEFT_TEST_ON_DEVICES(LongRopeTest);

}  // namespace
}  // namespace weft
