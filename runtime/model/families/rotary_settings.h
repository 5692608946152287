#pragma once

#include <optional>

#include "runtime/base/json.h"
#include "runtime/model/rotary.h"

namespace weft::families {

// Where older files have the base of the layers that slide, and what it is if they lack it.
struct SlidingBase {
  const char* key = nullptr;
  double usual = 0;
};

// What a family assumes for the rotary settings that config.json lacks, and which ones it has.
struct RotaryDefaults {
  double base = 10000;
  const char* parameters = "{}";  // rope_parameters.
  std::optional<double> share;    // partial_rotary_factor. Without one, whole heads are rotated.
  std::optional<int> original_context;  // Without one, it is the context.
  bool yarn_means_longrope = false;
  bool grows_queries = false;  // By llama_4_scaling_beta.
  bool has_sections = false;   // mrope_section, which changes nothing for text.
  // If there is one, each type of layer has settings of its own.
  std::optional<SlidingBase> sliding;
};

// Reads rope_theta and the scaling, as transformers 4 and 5 spell them, for a rotation in halves.
// Lengthens `context` if the scaling of all layers is there to do that.
RotarySpec ReadRotary(const JsonField& config, const RotaryDefaults& defaults, bool slides,
                      int head_size, int& context);

// What latent attention multiplies its scores by under a scaling with mscale_all_dim, or 1.
double ReadScoreGain(const JsonField& config, const RotaryDefaults& defaults);

}  // namespace weft::families
