#pragma once

#include <optional>
#include <string>

#include "runtime/model/blueprint.h"

namespace weft::layers {

// RMS norms that come before the rotation. Each is as wide as a head, or as all its heads together.
struct QueryKeyNorms {
  NormSpec query;
  NormSpec key;
};

struct AttentionSpec {
  std::string module;  // Holds q_proj, k_proj and v_proj.
  std::string output = "o_proj";
  AttentionShape shape;
  RotarySpec rotary;
  int window = 0;  // As in AttentionOptions.
  bool qkv_biased = false;
  bool output_biased = false;
  std::optional<QueryKeyNorms> norms;
};

// Causal attention with grouped queries. It keeps a key and a value for each token, in pages.
Branch Attention(Blueprint& model, const AttentionSpec& spec);

}  // namespace weft::layers
