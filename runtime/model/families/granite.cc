// Granite is Llama with four constants.
#include "runtime/model/families/granite_style.h"

namespace weft::families {

void Granite(const JsonField& config, Blueprint& model) {
  const GraniteStyle style(config, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::MlpSpec mlp = style.Mlp(layer);
    mlp.biased = config["mlp_bias"].Or(false);
    mlp.gain = style.BranchGain();
    style.AddBlock(layer, style.ScaledAttention(layer), mlp);
  }
  style.AddScaledEnds();
}

}  // namespace weft::families
