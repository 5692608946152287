#include "runtime/checkpoint/gguf/config.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "runtime/base/status.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft::gguf {
namespace {

using Json = nlohmann::json;

// The families have the real limits.
constexpr int kLargestSetting = 1 << 28;
constexpr int kMostBlocks = 1 << 10;
constexpr int kMostDivisors = 1 << 10;

constexpr int kMostlyF16 = 1;

class Translator {
 public:
  Translator(const Files& files, const Architecture& architecture)
      : files_(files), architecture_(architecture.name) {
    config_["model_type"] = architecture.model_type;
  }

  absl::StatusOr<JsonField> Translate() {
    RefuseOtherArithmetic();
    AddSizes();
    AddWindows();
    AddRotary();
    if (Integer("expert_count") > 0) AddExperts();
    if (architecture_ == "deepseek2") AddLatentAttention();
    if (architecture_.starts_with("gemma")) AddGemma();
    if (architecture_ == "gemma4") AddGemma4();
    if (architecture_.starts_with("granite")) AddGranite();
    if (architecture_.starts_with("qwen35") || architecture_ == "qwen3next") AddDeltaNet();
    if (architecture_ == "smollm3" && Key("attention.rope_pattern").is_set()) {
      config_["no_rope_layers"] = ByLayer("attention.rope_pattern");
    }
    WEFT_RETURN_IF_ERROR(files_.metadata.status());
    WEFT_RETURN_IF_ERROR(status_);
    return JsonField::ParseFile(config_.dump(), files_.source() + ", as a config.json");
  }

 private:
  JsonField Key(const std::string& name) const {
    return files_.metadata[architecture_ + "." + name];
  }
  int Size(const std::string& name) const { return Key(name).Size(kLargestSetting); }
  int Integer(const std::string& name, int usual = 0) const {
    return Key(name).Integer(0, kLargestSetting).value_or(usual);
  }
  double Number(const std::string& name, double usual) const {
    return Key(name).Number(0, std::numeric_limits<float>::max()).value_or(usual);
  }
  // Does nothing if the key is not set, or is 0.
  void Copy(const std::string& name, Json& object, const char* key) const {
    if (const double value = Number(name, 0); value != 0) object[key] = value;
  }
  void Copy(const std::string& name, const char* key) { Copy(name, config_, key); }

  // From a list, or from one value for all. A flag counts as a number.
  std::vector<int> ByLayer(const std::string& name) const {
    const JsonField key = Key(name);
    std::vector<int> values;
    for (int layer = 0; layer < layers_; ++layer) {
      const JsonField value = key.is_list() ? key.item(layer) : key;
      values.push_back(value.is_flag() ? value.Or(false) : value.Size(kLargestSetting));
    }
    return values;
  }

  bool Has(int layer, const char* tensor) const {
    return files_.Find(absl::StrCat("blk.", layer, ".", tensor)) != nullptr;
  }
  bool AnyLayerHas(const char* tensor) const {
    for (int layer = 0; layer < layers_; ++layer) {
      if (Has(layer, tensor)) return true;
    }
    return false;
  }

  // Empty if there is no such tensor.
  std::vector<float> Divisors(const std::string& name) {
    const StoredTensor* tensor = files_.Find(name + ".weight");
    if (tensor == nullptr) return {};
    if (!tensor->float_type() || tensor->shape.size() != 1 || tensor->shape[0] > kMostDivisors) {
      status_.Update(tensor->Error("must have a float for each pair of channels in a head"));
      return {};
    }
    const absl::StatusOr<std::vector<float>> values = TensorReader(1).ReadFloats(*tensor);
    status_.Update(values.status());
    return values.value_or(std::vector<float>());
  }

  // llama.cpp would obey these.
  void RefuseOtherArithmetic() const {
    const auto refuse_unless = [](const JsonField& key, double neutral) {
      if (!key.is_neutral(neutral))
        key.RefuseValue("Weft does not implement it in this architecture");
    };
    refuse_unless(Key("attention.causal"), 1);
    refuse_unless(Key("rope.scaling.yarn_ext_factor"), 1);
    refuse_unless(files_.metadata["prism.hadamard.version"], 0);
    if (architecture_ != "mistral3") refuse_unless(Key("attention.temperature_scale"), 0);
    if (architecture_ != "phi3") refuse_unless(Key("rope.scaling.attn_factor"), 1);
    if (architecture_.starts_with("granite")) {
      refuse_unless(Key("rope.scaling.finetuned"), 1);  // If not, nothing is rotated.
    } else {
      refuse_unless(Key("attention.scale"), 0);
    }
  }

  void AddSizes() {
    // The layers that draft tokens come last.
    const int blocks = Key("block_count").Size(kMostBlocks);
    layers_ = blocks - Key("nextn_predict_layers").Integer(0, blocks - 1).value_or(0);
    hidden_ = Size("embedding_length");
    heads_ = Size("attention.head_count");
    head_size_ = std::max(1, Integer("attention.key_length", hidden_ / heads_));
    const StoredTensor* table = files_.Find("token_embd.weight");
    if (table == nullptr) {
      status_ = absl::InvalidArgumentError(
          files_.source() +
          ": no tensor \"token_embd.weight\"; Weft needs a file that holds a whole model");
    }
    const bool is_f16 = files_.metadata["general.file_type"].Or<int64_t>(0) == kMostlyF16;
    config_.update({{"vocab_size", table == nullptr ? 0 : table->shape[0]},
                    {"num_hidden_layers", layers_},
                    {"hidden_size", hidden_},
                    {"num_attention_heads", heads_},
                    {"head_dim", head_size_},
                    {"max_position_embeddings", Size("context_length")},
                    {"rms_norm_eps", Key("attention.layer_norm_rms_epsilon").Required<float>()},
                    {"tie_word_embeddings", files_.Find("output.weight") == nullptr},
                    {"attention_bias", AnyLayerHas("attn_q.bias") || AnyLayerHas("attn_qkv.bias") ||
                                           AnyLayerHas("attn_output.bias")},
                    {"mlp_bias", AnyLayerHas("ffn_down.bias")},
                    {"use_qk_norm", AnyLayerHas("attn_q_norm.weight")},
                    // The file does not say what range the activations need. But a GPU holds floats
                    // in their type.
                    {"dtype", is_f16 ? "float16" : "bfloat16"}});
    const bool has_kv_heads = Key("attention.head_count_kv").is_set();
    kv_heads_ = has_kv_heads ? ByLayer("attention.head_count_kv") : std::vector(layers_, heads_);
    config_["num_key_value_heads"] = kv_heads_[0];
    if (!Key("feed_forward_length").is_neutral(0)) {
      config_["intermediate_size"] = ByLayer("feed_forward_length")[0];
    }
  }

  void AddWindows() {
    const int window = Integer("attention.sliding_window", architecture_ == "gemma2" ? 4096 : 0);
    config_["sliding_window"] = window > 0 ? Json(window) : Json();
    if (window > 0 && architecture_ == "llama") config_["model_type"] = "mistral";
    if (window > 0 && architecture_ == "olmo2") config_["model_type"] = "olmo3";
    const JsonField pattern = Key("attention.sliding_window_pattern");
    if (!pattern.is_set()) return;
    // A number n means that every nth layer has no window.
    const std::vector<int> given = ByLayer("attention.sliding_window_pattern");
    for (int layer = 0; layer < layers_; ++layer) {
      const bool slides = pattern.is_number() ? (layer + 1) % given[layer] != 0 : given[layer] != 0;
      config_["layer_types"].push_back(slides ? "sliding_attention" : "full_attention");
    }
  }

  void AddYarn(Json& scaling) const {
    scaling["truncate"] = Key("rope.scaling.yarn_truncate").Or(architecture_ != "gpt-oss");
    Copy("rope.scaling.yarn_beta_fast", scaling, "beta_fast");
    Copy("rope.scaling.yarn_beta_slow", scaling, "beta_slow");
    // The converter also puts vLLM's `attn_factor` there, which is below 1 where it is used, and
    // which neither transformers nor llama.cpp obeys.
    const double amplitude = Number("rope.scaling.yarn_attn_factor", 0);
    if (amplitude >= 1) scaling["attention_factor"] = amplitude;
    const double weight = Number("rope.scaling.yarn_log_multiplier", 0);
    if (weight == 0) return;
    // DeepSeek's is stored as a tenth.
    const bool is_deepseek = architecture_ == "deepseek2";
    scaling["mscale_all_dim"] = is_deepseek ? static_cast<float>(10 * weight) : weight;
    scaling["mscale"] = is_deepseek ? scaling["mscale_all_dim"] : Json(1);
  }

  void AddRotary() {
    config_["rope_theta"] = Number("rope.freq_base", 10000);
    Json& scaling = config_["rope_scaling"] = {{"rope_type", "default"}};
    Copy("rope.scaling.original_context_length", scaling, "original_max_position_embeddings");
    Copy("attention.temperature_scale", scaling, "llama_4_scaling_beta");
    // The share is multiplied out again, and rounded down.
    const int channels = Integer("rope.dimension_count", head_size_);
    config_["partial_rotary_factor"] = channels == head_size_ ? 1 : (channels + 0.25) / head_size_;

    const JsonField given = Key("rope.scaling.type");
    const auto type = given.Or<std::string>("linear");
    if (type != "none" && type != "linear" && type != "yarn" && type != "longrope") {
      given.RefuseValue("Weft implements linear, yarn and longrope");
    }
    const double factor = Number("rope.scaling.factor", Number("rope.scale_linear", 0));
    const bool scales = (type == "linear" || type == "yarn") && factor != 0 && factor != 1;
    if (scales) scaling.update({{"rope_type", type}, {"factor", factor}});
    if (scales && type == "yarn") AddYarn(scaling);

    const std::vector<float> divisors = Divisors("rope_freqs");
    const std::vector<float> long_divisors = Divisors("rope_factors_long");
    if (divisors.empty() && long_divisors.empty()) return;
    if (scales) Key("rope.scaling.factor").RefuseValue("a tensor scales the rotation already");
    scaling.update({{"rope_type", "divided"}, {"divisors", divisors}});
    if (long_divisors.empty()) return;
    scaling.update({{"rope_type", "longrope"},
                    {"long_factor", long_divisors},
                    {"short_factor", Divisors("rope_factors_short")},
                    {"attention_factor", Number("rope.scaling.attn_factor", 1)}});
  }

  void AddExperts() {
    if (architecture_ == "llama") config_["model_type"] = "mixtral";
    for (const char* key : {"num_experts", "num_local_experts"})
      config_[key] = Size("expert_count");
    for (const char* key : {"num_experts_per_tok", "top_k_experts"})
      config_[key] = Size("expert_used_count");
    Copy("expert_feed_forward_length",
         architecture_ == "gpt-oss" ? "intermediate_size" : "moe_intermediate_size");
    Copy("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
    config_.update({{"enable_moe_block", true}, {"norm_topk_prob", true}});
    if (architecture_ != "deepseek2" && architecture_ != "glm4moe") return;

    constexpr int kSigmoid = 2;
    const bool has_biases = AnyLayerHas("exp_probs_b.bias");
    if (Integer("expert_gating_func", has_biases ? kSigmoid : 0) != kSigmoid) {
      Key("expert_gating_func")
          .RefuseValue("Weft routes by a sigmoid here, as DeepSeek-V3 does and V2 does not");
    }
    const int groups = std::max(1, Integer("expert_group_count"));
    const double gain = Number("expert_weights_scale", 0);
    config_.update({{"first_k_dense_replace", Integer("leading_dense_block_count")},
                    {"n_shared_experts", Integer("expert_shared_count")},
                    {"n_group", groups},
                    {"topk_group", groups == 1 ? 1 : Size("expert_group_used_count")},
                    {"routed_scaling_factor", gain == 0 ? 1 : gain},
                    {"norm_topk_prob", Key("expert_weights_norm").Or(false)}});
  }

  // Newer files describe the cache as one head, and give the true heads' sizes under other keys.
  void AddLatentAttention() {
    const int rotated = Size("rope.dimension_count");
    const int rank = Integer("attention.q_lora_rank");
    config_.update(
        {{"head_dim", rotated},
         {"partial_rotary_factor", 1},
         {"num_key_value_heads", heads_},
         {"q_lora_rank", rank > 0 ? Json(rank) : Json()},
         {"kv_lora_rank", Size("attention.kv_lora_rank")},
         {"qk_rope_head_dim", rotated},
         {"qk_nope_head_dim", Integer("attention.key_length_mla", head_size_) - rotated},
         {"v_head_dim", Integer("attention.value_length_mla", Size("attention.value_length"))}});
    if (Integer("expert_count") == 0) config_["first_k_dense_replace"] = layers_;
  }

  void AddGemma() {
    // No key says so, but the models of 27 billion parameters scale their scores otherwise.
    const bool is_27b = layers_ == (architecture_ == "gemma2" ? 46 : 62);
    config_["query_pre_attn_scalar"] = is_27b ? hidden_ / heads_ : head_size_;
    config_["rope_local_base_freq"] = Number("rope.freq_base_swa", 10000);
    Copy("attn_logit_softcapping", "attn_logit_softcapping");
    Copy("final_logit_softcapping", "final_logit_softcapping");
  }

  void AddGemma4() {
    const std::vector<int> slides = ByLayer("attention.sliding_window_pattern");
    const std::vector<int> widths = ByLayer("feed_forward_length");
    const int shared = Key("attention.shared_kv_layers").Integer(0, layers_ - 1).value_or(0);
    bool keys_as_values = false;
    for (int layer = 0; layer < layers_; ++layer) {
      config_["per_layer_config"][std::to_string(layer)] = {
          {"head_dim", slides[layer] != 0 ? Size("attention.key_length_swa") : head_size_},
          {"num_key_value_heads", kv_heads_[layer]}};
      keys_as_values |=
          layer < layers_ - shared && Has(layer, "attn_k.weight") && !Has(layer, "attn_v.weight");
    }
    // The pairs that do not turn have a huge divisor.
    const std::vector<float> divisors = Divisors("rope_freqs");
    const double turning = 2.0 * std::ranges::count(divisors, 1.0f) + 0.25;
    const double share = divisors.empty() ? 1 : std::min(1.0, turning / head_size_);
    config_.update({{"rope_scaling", nullptr},
                    {"num_kv_shared_layers", shared},
                    {"attention_k_eq_v", keys_as_values},
                    {"use_double_wide_mlp", widths.back() != widths.front()},
                    {"hidden_size_per_layer_input", Integer("embedding_length_per_layer_input")},
                    {"vocab_size_per_layer_input", config_["vocab_size"]}});
    config_["rope_parameters"]["full_attention"] = {{"rope_type", "proportional"},
                                                    {"partial_rotary_factor", share}};
  }

  void AddGranite() {
    config_["attention_multiplier"] = 1 / std::sqrt(head_size_);
    Copy("attention.scale", "attention_multiplier");
    Copy("embedding_scale", "embedding_multiplier");
    Copy("residual_scale", "residual_multiplier");
    Copy("logit_scale", "logits_scaling");
  }

  void AddDeltaNet() {
    const int value_heads = Size("ssm.time_step_rank");
    config_.update({{"linear_conv_kernel_dim", Size("ssm.conv_kernel")},
                    {"linear_num_key_heads", Size("ssm.group_count")},
                    {"linear_num_value_heads", value_heads},
                    {"linear_key_head_dim", Size("ssm.state_size")},
                    {"linear_value_head_dim", Size("ssm.inner_size") / value_heads}});
    Json& types = config_["layer_types"] = Json::array();
    for (int layer = 0; layer < layers_; ++layer) {
      types.push_back(Has(layer, "ssm_a") ? "linear_attention" : "full_attention");
    }
  }

  const Files& files_;
  const std::string architecture_;
  Json config_;
  absl::Status status_;  // Of the tensors. The metadata keeps its own.
  int layers_ = 0;
  int hidden_ = 0;
  int heads_ = 0;
  int head_size_ = 0;
  std::vector<int> kv_heads_;
};

}  // namespace

absl::StatusOr<JsonField> ReadConfig(const Files& files, const Architecture& architecture) {
  return Translator(files, architecture).Translate();
}

}  // namespace weft::gguf
