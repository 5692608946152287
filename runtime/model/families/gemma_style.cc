#include "runtime/model/families/gemma_style.h"

#include <cmath>
#include <utility>

#include "runtime/model/layers/residual.h"

namespace weft::families {

GemmaStyle::GemmaStyle(const JsonField& config, const LlamaDefaults& defaults, Blueprint& model)
    : LlamaStyle(config, defaults, model) {
  model.config.overflows_f16 = true;
}

layers::AttentionSpec GemmaStyle::ScaledAttention(int layer, bool slides) const {
  layers::AttentionSpec spec = Attention(layer, slides);
  spec.qkv_biased = spec.output_biased = config_["attention_bias"].Or(false);
  spec.scale = 1 / std::sqrt(ReadFactor(config_["query_pre_attn_scalar"], 256));
  return spec;
}

void GemmaStyle::AddAttention(int layer, Branch attention) const {
  layers::AddResidual(
      model_, Norm(layer, "input_layernorm"),
      layers::ThenNorm(model_, std::move(attention), Norm(layer, "post_attention_layernorm")));
}

void GemmaStyle::AddMlp(int layer, const layers::MlpSpec& mlp) const {
  layers::AddResidual(model_, Norm(layer, "pre_feedforward_layernorm"),
                      layers::ThenNorm(model_, layers::GatedMlp(model_, mlp),
                                       Norm(layer, "post_feedforward_layernorm")));
}

void GemmaStyle::AddScaledEnds(float softcap) const {
  AddEnds({.embedding_gain = std::sqrt(static_cast<float>(model_.config.hidden_size)),
           .softcap = softcap});
}

}  // namespace weft::families
