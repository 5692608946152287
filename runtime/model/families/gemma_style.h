// What all of Gemma's generations share: a norm on both sides of each branch, a gate of GELU, and a
// tied embedding that is scaled up on the way in.
#pragma once

#include "runtime/model/families/llama_style.h"

namespace weft::families {

// The defaults that the generations have in common, for each to complete.
inline constexpr LlamaDefaults kGemmaDefaults{
    .sizes = {.layers = 26, .hidden = 2304, .mlp = 9216, .query_heads = 8},
    .context = 131072,
    .kv_heads = 4,
    .head_size = 256,
    .window = 4096,
    .tied = true,
    .activation_key = "hidden_activation",
    .activation = Activation::kGeluTanh,
    .norm_scale = NormSpec::Scale::kOnePlusWeight};

// For the generations whose sliding layers have a rotary embedding of their own.
inline constexpr RotaryDefaults kGemmaRotary{.base = 1e6,
                                             .sliding = SlidingBase{"rope_local_base_freq", 1e4}};

class GemmaStyle : public LlamaStyle {
 public:
  GemmaStyle(const JsonField& config, const LlamaDefaults& defaults, Blueprint& model);

  // With its biases, and with scores that are scaled by query_pre_attn_scalar.
  layers::AttentionSpec ScaledAttention(int layer, bool slides) const;

  // Each goes between its two norms, inside a residual connection.
  void AddAttention(int layer, Branch attention) const;
  void AddMlp(int layer, const layers::MlpSpec& mlp) const;

  void AddScaledEnds(float softcap) const;
};

}  // namespace weft::families
