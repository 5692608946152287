// Qwen3-Next is the hybrid that Qwen3.5 grew from. It fuses DeltaNet's projections, and some of its
// layers may be dense.
#include "runtime/model/families/hybrid_style.h"

namespace weft::families {

void Qwen3Next(const JsonField& config, Blueprint& model) {
  const HybridStyle style(config, {.mlp = 5632}, /*usual_kv_heads=*/2, model);
  const bool renormalizes = config["norm_topk_prob"].Or(true);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    const Branch attention = style.AttentionOrDeltaNet(layer, layers::DeltaProjections::kByKeyHead);
    style.AddBlock(layer, attention,
                   style.HasExperts(layer)
                       ? style.RoutedAndShared(layer, {.all = 512, .chosen = 10}, renormalizes)
                       : layers::GatedMlp(model, style.Mlp(layer)));
  }
  style.AddEnds();
}

}  // namespace weft::families
