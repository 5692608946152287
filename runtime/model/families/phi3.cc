// Phi-3 and Phi-4 are Llama with fused projections. They may rotate only a part of each head, and
// reach their longer contexts by longrope.
#include "runtime/model/families/llama_style.h"

namespace weft::families {

void Phi3(const JsonField& config, Blueprint& model) {
  constexpr RotaryDefaults kRotary{
      .share = 1, .original_context = 4096, .yarn_means_longrope = true};
  const LlamaStyle style(config, {.context = 4096, .epsilon = 1e-5, .rotary = kRotary}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = style.Attention(layer, /*slides=*/true);
    attention.projections = layers::Projections::kFused;
    style.AddBlock(layer, attention, layers::FusedGatedMlp(model, style.Mlp(layer)));
  }
  style.AddEnds();
}

}  // namespace weft::families
