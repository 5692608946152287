#pragma once

#include <string>

#include "runtime/model/blueprint.h"

namespace weft::layers {

struct MlpSpec {
  std::string module;
  std::string up = "up_proj";
  std::string down = "down_proj";
  int width = 0;
  Activation activation = Activation::kSilu;
  bool biased = false;
  float gain = 1;  // Multiplies the result.
};

// down(activation(up(x)))
Branch Mlp(Blueprint& model, const MlpSpec& spec);

// down(activation(gate_proj(x)) * up(x))
Branch GatedMlp(Blueprint& model, const MlpSpec& spec);

// The same, where gate_up_proj holds the outputs of the gate and then those of `up`.
Branch FusedGatedMlp(Blueprint& model, const MlpSpec& spec);

}  // namespace weft::layers
