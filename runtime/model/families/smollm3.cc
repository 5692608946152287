// SmolLM3 is Llama with no rotation in some layers, by default every fourth.
#include "runtime/model/families/llama_style.h"
#include "runtime/model/families/settings.h"

namespace weft::families {
namespace {

// Despite its name, no_rope_layers has a 1 for each layer that does rotate.
bool Rotates(const JsonField& config, int layer) {
  const JsonField listed = config["no_rope_layers"];
  if (!listed.is_set()) {
    return (layer + 1) % config["no_rope_layer_interval"].Integer(1, kWidest).value_or(4) != 0;
  }
  if (layer < listed.size()) return listed.item(layer).Required<int32_t>() != 0;
  listed.RefuseValue("it must have an entry for each layer");
  return true;
}

}  // namespace

void SmolLm3(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(
      config, {.context = 32768, .kv_heads = 4, .rotary = {.base = 2e6}, .tied = true}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    const bool rotates = Rotates(config, layer);
    const bool slides = style.Slides(layer, !rotates && config["use_sliding_window"].Or(false));
    layers::AttentionSpec attention = style.Attention(layer, slides);
    if (!rotates) attention.rotary = NoRotary();
    attention.qkv_biased = attention.output_biased = config["attention_bias"].Or(false);
    layers::MlpSpec mlp = style.Mlp(layer);
    mlp.biased = config["mlp_bias"].Or(false);
    style.AddBlock(layer, attention, mlp);
  }
  style.AddEnds();
}

}  // namespace weft::families
