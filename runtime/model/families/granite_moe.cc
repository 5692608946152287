// GraniteMoE is Granite with experts in place of each MLP.
#include "runtime/model/families/granite_style.h"

namespace weft::families {

void GraniteMoe(const JsonField& config, Blueprint& model) {
  const GraniteStyle style(config, model);
  const ExpertCounts counts = ReadExpertCounts(
      config["num_local_experts"], config["num_experts_per_tok"], {.all = 8, .chosen = 2});
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::MixtureSpec mixture = style.Mixture(layer, counts);
    mixture.router = InLayer(layer, "block_sparse_moe.router");
    mixture.experts.module = InLayer(layer, "block_sparse_moe.experts");
    mixture.gain = style.BranchGain();
    style.AddBlock(layer, style.ScaledAttention(layer), layers::Mixture(model, mixture));
  }
  style.AddScaledEnds();
}

}  // namespace weft::families
