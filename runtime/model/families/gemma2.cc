// Gemma 2 has a window in every other layer, and caps both its scores and its logits.
#include "runtime/model/families/gemma_style.h"

namespace weft::families {

void Gemma2(const JsonField& config, Blueprint& model) {
  LlamaDefaults defaults = kGemmaDefaults;
  defaults.sizes.vocabulary = 256000;
  defaults.context = 8192;
  const GemmaStyle style(config, defaults, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention =
        style.ScaledAttention(layer, style.Slides(layer, layer % 2 == 0));
    attention.softcap = ReadSoftcap(config["attn_logit_softcapping"], 50);
    style.AddAttention(layer, layers::Attention(model, attention));
    style.AddMlp(layer, style.Mlp(layer));
  }
  style.AddScaledEnds(ReadSoftcap(config["final_logit_softcapping"], 30));
}

}  // namespace weft::families
