// OLMo 2 norms what a branch gives, rather than what it reads. Its norms of the queries and of the
// keys each span all the heads. OLMo 3 adds a window to three layers in four, and scales only the
// rotation of the fourth.
#include "runtime/model/families/llama_style.h"
#include "runtime/model/layers/residual.h"

namespace weft::families {
namespace {

void AddBlock(const JsonField& config, const LlamaStyle& style, int layer, bool slides,
              Blueprint& model) {
  const auto add = [&](const Branch& branch, const NormSpec& norm) {
    layers::AddResidual(model, layers::NoNorm(model), layers::ThenNorm(model, branch, norm));
  };
  layers::AttentionSpec attention = style.Attention(layer, slides);
  const auto [query_heads, kv_heads, head_size] = attention.shape;
  attention.qkv_biased = attention.output_biased = config["attention_bias"].Or(false);
  attention.norms = {style.Norm(layer, "self_attn.q_norm", query_heads * head_size),
                     style.Norm(layer, "self_attn.k_norm", kv_heads * head_size)};
  add(layers::Attention(model, attention), style.Norm(layer, "post_attention_layernorm"));
  add(layers::GatedMlp(model, style.Mlp(layer)), style.Norm(layer, "post_feedforward_layernorm"));
}

}  // namespace

void Olmo2(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(config, {.context = 2048, .epsilon = 1e-5}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    AddBlock(config, style, layer, /*slides=*/false, model);
  }
  style.AddEnds();
}

void Olmo3(const JsonField& config, Blueprint& model) {
  constexpr RotaryDefaults kRotary{.base = 5e5, .sliding = SlidingBase{"rope_theta", 5e5}};
  const LlamaStyle style(
      config, {.context = 2048, .window = 4096, .epsilon = 1e-5, .rotary = kRotary}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    AddBlock(config, style, layer, style.Slides(layer, (layer + 1) % 4 != 0), model);
  }
  style.AddEnds();
}

}  // namespace weft::families
