// Qwen3.5 is a hybrid of gated DeltaNet and attention, with ordinary MLPs.
#include "runtime/model/families/hybrid_style.h"

namespace weft::families {

void Qwen35(const JsonField& config, Blueprint& model) {
  constexpr UsualSizes kSizes{
      .vocabulary = 248320, .layers = 32, .hidden = 4096, .mlp = 12288, .query_heads = 16};
  const HybridStyle style(config, kSizes, /*usual_kv_heads=*/4, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    const Branch attention = style.AttentionOrDeltaNet(layer, layers::DeltaProjections::kSeparate);
    style.AddBlock(layer, attention, layers::GatedMlp(model, style.Mlp(layer)));
  }
  style.AddEnds();
}

}  // namespace weft::families
