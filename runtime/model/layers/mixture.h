// A mixture of experts: a router chooses a few of many gated MLPs for each token.
#pragma once

#include <string>

#include "runtime/model/blueprint.h"
#include "runtime/model/layers/residual.h"

namespace weft::layers {

struct MixtureSpec {
  std::string router;  // A linear layer with an output for each expert.
  bool router_biased = false;
  ExpertsSpec experts;  // The layer fills in its inputs and its routing's gains.
  float gain = 1;       // Multiplies the result.
};

// The router and the experts read the same input.
Branch Mixture(Blueprint& model, const MixtureSpec& spec);

// sigmoid(gate(x)) * module(x), where the gate has one output and the module is a gated SiLU MLP.
Branch WeightedMlp(Blueprint& model, const std::string& gate, const std::string& module, int width);

// Each reads the residual stream through a norm of its own.
NormedBranch MixtureAfterNorms(Blueprint& model, const MixtureSpec& spec,
                               const NormSpec& router_norm, const NormSpec& experts_norm);

}  // namespace weft::layers
