#pragma once

#include <string>

#include "runtime/model/blueprint.h"

namespace weft::layers {

// What gives a token's queries, keys, values and z, and its b and a.
enum class DeltaProjections {
  kSeparate,   // in_proj_qkv, in_proj_z, in_proj_b and in_proj_a
  kByKeyHead,  // in_proj_qkvz and in_proj_ba, each with all of one key head before the next
};

struct DeltaNetSpec {
  std::string module;
  DeltaProjections projections = DeltaProjections::kSeparate;
  DeltaShape shape;
  float epsilon = 0;  // Of the norm on each head's result.
};

// Gated DeltaNet, as DeltaWeights describes it. It keeps a state of fixed size for each sequence.
Branch DeltaNet(Blueprint& model, const DeltaNetSpec& spec);

}  // namespace weft::layers
