// Mistral is Llama with a sliding window. Ministral has it only in the layers that it names.
#include "runtime/model/families/llama_style.h"

namespace weft::families {

void Mistral(const JsonField& config, Blueprint& model) {
  constexpr UsualSizes kSizes{
      .vocabulary = 32000, .layers = 32, .hidden = 4096, .mlp = 14336, .query_heads = 32};
  const LlamaStyle style(
      config, {.sizes = kSizes, .context = 131072, .kv_heads = 8, .window = 4096}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    const bool slides = style.Slides(layer, /*by_default=*/true);
    style.AddBlock(layer, style.Attention(layer, slides), style.Mlp(layer));
  }
  style.AddEnds();
}

}  // namespace weft::families
