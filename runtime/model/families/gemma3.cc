// Gemma 3 norms each query and key head, and never caps its scores, whatever config.json says. Five
// layers in six have a window, and a faster rotation than the sixth.
#include "runtime/model/families/gemma_style.h"

namespace weft::families {

void Gemma3(const JsonField& config, Blueprint& model) {
  LlamaDefaults defaults = kGemmaDefaults;
  defaults.sizes.vocabulary = 262208;
  defaults.rotary = kGemmaRotary;
  const GemmaStyle style(config, defaults, model);
  const int period = ReadSize(config["sliding_window_pattern"], kMostLayers, 6);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention =
        style.ScaledAttention(layer, style.Slides(layer, (layer + 1) % period != 0));
    attention.norms = style.HeadNorms(layer, attention.shape.head_size);
    style.AddAttention(layer, layers::Attention(model, attention));
    style.AddMlp(layer, style.Mlp(layer));
  }
  // In transformers, the multimodal class does not cap its logits either.
  const bool is_multimodal = model.config.architecture == "gemma3";
  style.AddScaledEnds(is_multimodal ? 0 : ReadSoftcap(config["final_logit_softcapping"], 0));
}

}  // namespace weft::families
