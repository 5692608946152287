// Llama 1 to 3, and the many models that have its shape.
#include "runtime/model/families/llama_style.h"

namespace weft::families {

void Llama(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(config, {.context = 2048}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = style.Attention(layer);
    attention.qkv_biased = attention.output_biased = config["attention_bias"].Or(false);
    layers::MlpSpec mlp = style.Mlp(layer);
    mlp.biased = config["mlp_bias"].Or(false);
    style.AddBlock(layer, attention, mlp);
  }
  style.AddEnds();
}

}  // namespace weft::families
