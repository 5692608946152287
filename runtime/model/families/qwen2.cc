// Qwen2 has biases on the queries, keys and values. Its later layers may have a window.
#include "runtime/model/families/qwen_style.h"

namespace weft::families {

void Qwen2(const JsonField& config, Blueprint& model) {
  const QwenStyle style(config, {.context = 32768, .kv_heads = 32, .window = 4096}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = style.Attention(layer, style.HasWindow(layer));
    attention.qkv_biased = true;
    style.AddBlock(layer, attention, style.Mlp(layer));
  }
  style.AddEnds();
}

}  // namespace weft::families
