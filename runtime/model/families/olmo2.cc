// OLMo 2 has full attention in every layer.
#include "runtime/model/families/olmo_style.h"

namespace weft::families {

void Olmo2(const JsonField& config, Blueprint& model) {
  const OlmoStyle style(config, {.context = 2048, .epsilon = 1e-5}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) style.AddLayer(layer, /*slides=*/false);
  style.AddEnds();
}

}  // namespace weft::families
