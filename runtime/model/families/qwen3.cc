// Qwen3 has a norm on each query head and key head. Its later layers may have a window.
#include "runtime/model/families/qwen_style.h"

namespace weft::families {

void Qwen3(const JsonField& config, Blueprint& model) {
  const QwenStyle style(
      config, {.context = 32768, .kv_heads = 32, .head_size = 128, .window = 4096}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    style.AddBlock(layer, style.NormedAttention(layer, style.HasWindow(layer)), style.Mlp(layer));
  }
  style.AddEnds();
}

}  // namespace weft::families
