#pragma once

#include <optional>
#include <string>

#include "runtime/model/blueprint.h"

namespace weft::layers {

// RMS norms that come before the rotation. Each is as wide as a head, or as all its heads together.
struct AttentionNorms {
  NormSpec query;
  NormSpec key;
  std::optional<NormSpec> value;  // As wide as a head.
};

// What gives a token's query, key and value.
enum class Projections {
  kSeparate,      // q_proj, k_proj and v_proj
  kGated,         // The same, but each head of q_proj is followed by a gate for its result.
  kFused,         // qkv_proj
  kKeysAsValues,  // q_proj, and k_proj for both of the others
  kQueriesOnly,   // q_proj. The keys and values are those of an earlier layer.
};

struct AttentionSpec {
  std::string module;
  Projections projections = Projections::kSeparate;
  std::string output = "o_proj";
  AttentionShape shape;
  RotarySpec rotary;
  std::optional<float> scale;  // Of the scores, in place of 1 / sqrt(head_size).
  int window = 0;              // As in AttentionOptions, and so is the softcap.
  float softcap = 0;
  bool has_sinks = false;  // In MODULE.sinks.
  bool qkv_biased = false;
  bool output_biased = false;
  std::optional<AttentionNorms> norms;
  float gain = 1;  // Multiplies the result.
};

// Causal attention with grouped queries. It keeps a key and a value for each token, in pages.
Branch Attention(Blueprint& model, const AttentionSpec& spec);

// The same, in pages that the caller has added for this shape and window, so that later layers may
// read them too.
Branch Attention(Blueprint& model, const AttentionSpec& spec, CachePlace pages);

}  // namespace weft::layers
