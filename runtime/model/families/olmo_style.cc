#include "runtime/model/families/olmo_style.h"

#include "runtime/model/layers/residual.h"

namespace weft::families {

void OlmoStyle::AddLayer(int layer, bool slides) const {
  const auto add = [&](const Branch& branch, const NormSpec& norm) {
    layers::AddResidual(model_, layers::NoNorm(model_), layers::ThenNorm(model_, branch, norm));
  };
  layers::AttentionSpec attention = Attention(layer, slides);
  const auto [query_heads, kv_heads, head_size] = attention.shape;
  attention.qkv_biased = attention.output_biased = config_["attention_bias"].Or(false);
  attention.norms = {Norm(layer, "self_attn.q_norm", query_heads * head_size),
                     Norm(layer, "self_attn.k_norm", kv_heads * head_size)};
  add(layers::Attention(model_, attention), Norm(layer, "post_attention_layernorm"));
  add(layers::GatedMlp(model_, Mlp(layer)), Norm(layer, "post_feedforward_layernorm"));
}

}  // namespace weft::families
