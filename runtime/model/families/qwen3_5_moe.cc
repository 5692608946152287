// Qwen3.5 with experts has them in every layer, and always renormalizes their weights.
#include "runtime/model/families/hybrid_style.h"

namespace weft::families {

void Qwen35Moe(const JsonField& config, Blueprint& model) {
  // No layer has a dense MLP, so its width does not matter.
  constexpr UsualSizes kSizes{
      .vocabulary = 248320, .layers = 40, .hidden = 2048, .mlp = 1, .query_heads = 16};
  const HybridStyle style(config, kSizes, /*usual_kv_heads=*/2, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    const Branch attention = style.AttentionOrDeltaNet(layer, layers::DeltaProjections::kSeparate);
    style.AddBlock(layer, attention,
                   style.RoutedAndShared(layer, {.all = 256, .chosen = 8}, /*renormalizes=*/true));
  }
  style.AddEnds();
}

}  // namespace weft::families
