// Mistral is Llama with a sliding window. Ministral has it only in the layers that it names.
#include "runtime/model/families/llama_style.h"

namespace weft::families {

void Mistral(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(config, {.context = 131072, .kv_heads = 8, .window = 4096}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = style.Attention(layer);
    attention.window = style.Window(layer, /*slides_by_default=*/true);
    style.AddBlock(layer, attention, style.Mlp(layer));
  }
  style.AddEnds();
}

}  // namespace weft::families
