// DeepSeek-V3 has latent attention. After its first layers it has routed and shared experts.
#include "runtime/model/families/deepseek_style.h"

namespace weft::families {

void DeepseekV3(const JsonField& config, Blueprint& model) {
  constexpr LatentDefaults kLatent{.query_rank = 1536, .key_size = 128, .value_size = 128};
  constexpr ExpertDefaults kExperts{.counts = {.all = 256, .chosen = 8},
                                    .width = 2048,
                                    .groups = 8,
                                    .chosen_groups = 4,
                                    .gain = 2.5};
  const DeepseekStyle style(config, WithLatentHeads({.sizes = {.mlp = 18432}, .context = 4096}),
                            model);
  const int dense_layers = config["first_k_dense_replace"].Integer(0, kMostLayers).value_or(3);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    const Branch attention = style.LatentAttention(layer, kLatent);
    style.AddBlock(layer, attention,
                   layer < dense_layers ? layers::GatedMlp(model, style.Mlp(layer))
                                        : style.RoutedAndShared(layer, kExperts));
  }
  style.AddEnds();
}

}  // namespace weft::families
