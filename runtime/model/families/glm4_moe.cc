// GLM-4 MoE rotates half of each head. After its first layers it has DeepSeek-V3's experts.
#include "runtime/model/families/deepseek_style.h"

namespace weft::families {

void Glm4Moe(const JsonField& config, Blueprint& model) {
  constexpr ExpertDefaults kExperts{.counts = {.all = 128, .chosen = 8}, .width = 1408};
  const DeepseekStyle style(
      config, {.context = 131072, .kv_heads = 8, .epsilon = 1e-5, .rotary = {.share = 0.5}}, model);
  const int dense_layers = config["first_k_dense_replace"].Integer(0, kMostLayers).value_or(1);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = style.Attention(layer);
    attention.qkv_biased = config["attention_bias"].Or(false);
    if (config["use_qk_norm"].Or(false)) {
      attention.norms = style.HeadNorms(layer, attention.shape.head_size);
    }
    style.AddBlock(layer, attention,
                   layer < dense_layers ? layers::GatedMlp(model, style.Mlp(layer))
                                        : style.RoutedAndShared(layer, kExperts));
  }
  style.AddEnds();
}

}  // namespace weft::families
