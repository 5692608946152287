#include "runtime/model/families/llama_style.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/model/layers/ends.h"
#include "runtime/model/layers/residual.h"

namespace weft::families {
namespace {

AttentionShape ReadHeads(const JsonField& config, const LlamaDefaults& defaults, int hidden_size) {
  const JsonField query_heads = config["num_attention_heads"];
  const JsonField kv_heads = config["num_key_value_heads"];
  const JsonField head_size = config[defaults.head_size_key];
  AttentionShape usual{.query_heads = ReadSize(query_heads, kMostHeads, defaults.sizes.query_heads),
                       .head_size = defaults.head_size};
  const bool as_many = defaults.kv_heads == 0 || kv_heads.is_null();
  usual.kv_heads = as_many ? usual.query_heads : defaults.kv_heads;
  if (usual.head_size == 0 && !head_size.is_set()) {
    usual.head_size = ShareAmongHeads(query_heads, usual.query_heads, hidden_size);
  }
  return ReadKvHeads(kv_heads, head_size, usual);
}

void CheckLayerTypes(const JsonField& layer_types, const char* other_type, int layers) {
  const std::vector<std::string> types = layer_types.Or(std::vector<std::string>());
  const auto is_known = [&](const std::string& type) {
    return type == other_type || type == "full_attention";
  };
  if (!types.empty() && (types.size() != layers || !std::ranges::all_of(types, is_known))) {
    layer_types.RefuseValue(
        absl::StrCat("it must be full_attention or ", other_type, " for each layer"));
  }
}

}  // namespace

std::string InLayer(int layer, const std::string& name) {
  return absl::StrCat("model.layers.", layer, ".", name);
}

LlamaStyle::LlamaStyle(JsonField config, const LlamaDefaults& defaults, Blueprint& model)
    : config_(std::move(config)),
      defaults_(defaults),
      model_(model),
      epsilon_(config_["rms_norm_eps"].Number(0, 1).value_or(defaults.epsilon)) {
  ModelConfig& whole = model.config;
  whole.vocabulary = ReadSize(config_["vocab_size"], kLargestVocabulary, defaults.sizes.vocabulary);
  whole.layers = ReadSize(config_["num_hidden_layers"], kMostLayers, defaults.sizes.layers);
  whole.hidden_size = ReadSize(config_["hidden_size"], kWidest, defaults.sizes.hidden);
  whole.context =
      config_["max_position_embeddings"].Integer(1, kLongestContext).value_or(defaults.context);
  attention_.shape = ReadHeads(config_, defaults, whole.hidden_size);
  attention_.rotary = ReadRotary(config_, defaults.rotary, /*slides=*/false,
                                 attention_.shape.head_size, whole.context);
  mlp_.width = ReadSize(config_["intermediate_size"], kWidest, defaults.sizes.mlp);
  mlp_.activation = ReadActivation(config_[defaults.activation_key], defaults.activation);
  CheckLayerTypes(config_["layer_types"], defaults.other_layer_type, whole.layers);
}

layers::AttentionSpec LlamaStyle::Attention(int layer) const {
  layers::AttentionSpec spec = attention_;
  spec.module = InLayer(layer, "self_attn");
  return spec;
}

layers::AttentionSpec LlamaStyle::Attention(int layer, bool slides) const {
  layers::AttentionSpec spec = Attention(layer);
  if (!slides) return spec;
  spec.window = Window();
  if (defaults_.rotary.sliding) {
    spec.rotary =
        ReadRotary(config_, defaults_.rotary, slides, spec.shape.head_size, model_.config.context);
  }
  return spec;
}

layers::MlpSpec LlamaStyle::Mlp(int layer) const {
  layers::MlpSpec spec = mlp_;
  spec.module = InLayer(layer, "mlp");
  return spec;
}

layers::MixtureSpec LlamaStyle::Mixture(int layer, ExpertCounts counts) const {
  const bool is_silu = mlp_.activation == Activation::kSilu;
  return {.router = InLayer(layer, "mlp.gate"),
          .experts = {.module = InLayer(layer, "mlp.experts"),
                      .experts = counts.all,
                      .width = mlp_.width,
                      .activation = is_silu ? Activation::kSiluGate : Activation::kGeluGate,
                      .routing = {.chosen = counts.chosen}}};
}

NormSpec LlamaStyle::Norm(int layer, const std::string& name) const {
  return Norm(layer, name, model_.config.hidden_size);
}

NormSpec LlamaStyle::Norm(int layer, const std::string& name, int width) const {
  return {NormKind::kRms, InLayer(layer, name), width, epsilon_, defaults_.norm_scale};
}

layers::AttentionNorms LlamaStyle::HeadNorms(int layer, int head_size) const {
  return {Norm(layer, "self_attn.q_norm", head_size), Norm(layer, "self_attn.k_norm", head_size)};
}

bool LlamaStyle::HasFullAttention(int layer, bool by_default) const {
  const JsonField types = config_["layer_types"];
  if (layer >= types.size()) return by_default;
  return types.item(layer).Required<std::string>() == "full_attention";
}

int LlamaStyle::Window() const {
  const JsonField size = config_["sliding_window"];
  if (size.is_null()) return 0;
  const int window = size.Integer(1, kLongestContext).value_or(defaults_.window);
  return window < model_.config.context ? window : 0;
}

void LlamaStyle::AddBlock(int layer, Branch attention, Branch mlp) const {
  layers::AddResidual(model_, Norm(layer, "input_layernorm"), std::move(attention));
  layers::AddResidual(model_, Norm(layer, "post_attention_layernorm"), std::move(mlp));
}

void LlamaStyle::AddBlock(int layer, const layers::AttentionSpec& attention, Branch mlp) const {
  AddBlock(layer, layers::Attention(model_, attention), std::move(mlp));
}

void LlamaStyle::AddBlock(int layer, const layers::AttentionSpec& attention,
                          const layers::MlpSpec& gated_mlp) const {
  AddBlock(layer, attention, layers::GatedMlp(model_, gated_mlp));
}

void LlamaStyle::AddEnds(TablesSpec tables) const {
  tables.embedding = "model.embed_tokens";
  tables.head = "lm_head";
  tables.tied = config_["tie_word_embeddings"].Or(defaults_.tied);
  layers::AddEnds(
      model_, tables,
      {NormKind::kRms, "model.norm", model_.config.hidden_size, epsilon_, defaults_.norm_scale});
}

}  // namespace weft::families
