// GLM-4.7-Flash is DeepSeek-V3 with other sizes, and with a list that says which layers are dense.
#include "runtime/model/families/deepseek_style.h"

namespace weft::families {
namespace {

bool IsDense(const JsonField& types, int layer, int layers) {
  if (!types.is_set()) return layer == 0;
  const auto type = types.size() == layers ? types.item(layer).Or<std::string>("") : "";
  if (type != "dense" && type != "sparse") {
    types.RefuseValue("it must be dense or sparse for each layer");
  }
  return type == "dense";
}

}  // namespace

void Glm4MoeLite(const JsonField& config, Blueprint& model) {
  constexpr LatentDefaults kLatent{.query_rank = 768, .key_size = 192, .value_size = 256};
  constexpr ExpertDefaults kExperts{
      .counts = {.all = 64, .chosen = 4}, .width = 1536, .gain = 1.8f};
  const DeepseekStyle style(
      config, WithLatentHeads({.sizes = {.mlp = 10240}, .context = 202752, .epsilon = 1e-5}),
      model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    const Branch attention = style.LatentAttention(layer, kLatent);
    style.AddBlock(layer, attention,
                   IsDense(config["mlp_layer_types"], layer, model.config.layers)
                       ? layers::GatedMlp(model, style.Mlp(layer))
                       : style.RoutedAndShared(layer, kExperts));
  }
  style.AddEnds();
}

}  // namespace weft::families
