// OLMo 3 adds a window to three layers in four, and scales only the rotation of the fourth.
#include "runtime/model/families/olmo_style.h"

namespace weft::families {

void Olmo3(const JsonField& config, Blueprint& model) {
  constexpr RotaryDefaults kRotary{.base = 5e5, .sliding = SlidingBase{"rope_theta", 5e5}};
  const OlmoStyle style(
      config, {.context = 2048, .window = 4096, .epsilon = 1e-5, .rotary = kRotary}, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    style.AddLayer(layer, style.Slides(layer, (layer + 1) % 4 != 0));
  }
  style.AddEnds();
}

}  // namespace weft::families
