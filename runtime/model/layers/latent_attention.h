#pragma once

#include <string>

#include "runtime/model/blueprint.h"

namespace weft::layers {

struct LatentAttentionSpec {
  // The latent and the rotated channels are multiples of this, since a norm reads what follows
  // them.
  static constexpr int kSizeMultiple = 8;

  std::string module;
  LatentShape shape;
  // If not 0, queries pass through a normed vector of that width, between q_a_proj and q_b_proj.
  // Otherwise q_proj gives them.
  int query_rank = 0;
  RotarySpec rotary;
  float scale = 1;      // Of the scores.
  float epsilon = 0;    // Of both norms.
  bool biased = false;  // In q_a_proj, kv_a_proj_with_mqa and o_proj.
};

// Causal attention as LatentWeights describes it. It keeps one vector for each token, in pages.
Branch LatentAttention(Blueprint& model, const LatentAttentionSpec& spec);

}  // namespace weft::layers
