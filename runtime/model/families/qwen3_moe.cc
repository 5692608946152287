// Qwen3-MoE is Qwen3 with experts in place of most or all of its MLPs. It has a window in all
// layers or in none.
#include "runtime/model/families/qwen_style.h"

namespace weft::families {

void Qwen3Moe(const JsonField& config, Blueprint& model) {
  const QwenStyle style(
      config, {.sizes = {.mlp = 6144}, .context = 32768, .kv_heads = 4, .window = 4096}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::MixtureSpec mixture = style.RoutedExperts(layer, {.all = 128, .chosen = 8}, 768);
    mixture.experts.routing.renormalizes = config["norm_topk_prob"].Or(false);
    style.AddBlock(layer, style.NormedAttention(layer, config["use_sliding_window"].Or(false)),
                   style.HasExperts(layer) ? layers::Mixture(model, mixture)
                                           : layers::GatedMlp(model, style.Mlp(layer)));
  }
  style.AddEnds();
}

}  // namespace weft::families
