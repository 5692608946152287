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
};

// down(activation(up(x)))
Branch Mlp(Blueprint& model, const MlpSpec& spec);

// down(activation(gate_proj(x)) * up(x))
Branch GatedMlp(Blueprint& model, const MlpSpec& spec);

}  // namespace weft::layers
