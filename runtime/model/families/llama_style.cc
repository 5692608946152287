#include "runtime/model/families/llama_style.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/model/families/rotary_settings.h"
#include "runtime/model/families/settings.h"
#include "runtime/model/layers/ends.h"
#include "runtime/model/layers/residual.h"

namespace weft::families {
namespace {

std::string InLayer(int layer, const std::string& name) {
  return absl::StrCat("model.layers.", layer, ".", name);
}

AttentionShape ReadHeads(const JsonField& config, const LlamaDefaults& defaults, int hidden_size) {
  const JsonField query_heads = config["num_attention_heads"];
  const JsonField kv_heads = config["num_key_value_heads"];
  AttentionShape shape{.query_heads = query_heads.Size(kMostHeads)};
  const bool as_many = defaults.kv_heads == 0 || kv_heads.is_null();
  shape.kv_heads =
      kv_heads.Integer(1, kMostHeads).value_or(as_many ? shape.query_heads : defaults.kv_heads);
  if (shape.query_heads % shape.kv_heads != 0) {
    kv_heads.RefuseValue(absl::StrCat("it must divide num_attention_heads, ", shape.query_heads));
  }
  shape.head_size = config["head_dim"].Integer(1, kLargestHead).value_or(defaults.head_size);
  if (shape.head_size == 0) shape.head_size = ReadHeadSize(query_heads, hidden_size);
  if (shape.head_size % 2 != 0) config["head_dim"].RefuseValue("rotation needs an even head size");
  return shape;
}

void CheckLayerTypes(const JsonField& layer_types, int layers) {
  const std::vector<std::string> types = layer_types.Or(std::vector<std::string>());
  const auto is_known = [](const std::string& type) {
    return type == "sliding_attention" || type == "full_attention";
  };
  if (!types.empty() && (types.size() != layers || !std::ranges::all_of(types, is_known))) {
    layer_types.RefuseValue("it must be full_attention or sliding_attention for each layer");
  }
}

}  // namespace

LlamaStyle::LlamaStyle(JsonField config, const LlamaDefaults& defaults, Blueprint& model)
    : config_(std::move(config)),
      defaults_(defaults),
      model_(model),
      epsilon_(config_["rms_norm_eps"].Number(0, 1).value_or(defaults.epsilon)) {
  ModelConfig& whole = model.config;
  whole.layers = config_["num_hidden_layers"].Size(kMostLayers);
  whole.hidden_size = config_["hidden_size"].Size(kWidest);
  whole.context =
      config_["max_position_embeddings"].Integer(1, kLongestContext).value_or(defaults.context);
  attention_.shape = ReadHeads(config_, defaults, whole.hidden_size);
  attention_.rotary =
      ReadRotary(config_, attention_.shape.head_size, defaults.rotary_base, whole.context);
  mlp_.width = config_["intermediate_size"].Size(kWidest);
  mlp_.activation = ReadActivation(config_["hidden_act"], Activation::kSilu);
  CheckLayerTypes(config_["layer_types"], whole.layers);
}

layers::AttentionSpec LlamaStyle::Attention(int layer) const {
  layers::AttentionSpec spec = attention_;
  spec.module = InLayer(layer, "self_attn");
  return spec;
}

layers::MlpSpec LlamaStyle::Mlp(int layer) const {
  layers::MlpSpec spec = mlp_;
  spec.module = InLayer(layer, "mlp");
  return spec;
}

NormSpec LlamaStyle::Norm(int layer, const std::string& name) const {
  return Norm(layer, name, model_.config.hidden_size);
}

NormSpec LlamaStyle::Norm(int layer, const std::string& name, int width) const {
  return {NormKind::kRms, InLayer(layer, name), width, epsilon_};
}

int LlamaStyle::Window(int layer, bool slides_by_default) const {
  const JsonField types = config_["layer_types"];
  const bool slides = layer < types.size()
                          ? types.item(layer).Required<std::string>() == "sliding_attention"
                          : slides_by_default;
  const JsonField size = config_["sliding_window"];
  if (!slides || size.is_null()) return 0;
  const int window = size.Integer(1, kLongestContext).value_or(defaults_.window);
  return window < model_.config.context ? window : 0;
}

void LlamaStyle::AddBlock(int layer, const layers::AttentionSpec& attention,
                          const layers::MlpSpec& mlp) const {
  layers::AddResidual(model_, Norm(layer, "input_layernorm"),
                      {layers::Attention(model_, attention)});
  layers::AddResidual(model_, Norm(layer, "post_attention_layernorm"),
                      {layers::GatedMlp(model_, mlp)});
}

void LlamaStyle::AddEnds() const {
  layers::AddEnds(model_,
                  {.embedding = "model.embed_tokens",
                   .head = "lm_head",
                   .tied = config_["tie_word_embeddings"].Or(defaults_.tied)},
                  {NormKind::kRms, "model.norm", model_.config.hidden_size, epsilon_});
}

}  // namespace weft::families
