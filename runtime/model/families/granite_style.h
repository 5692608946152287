// What Granite's families add to Llama: four constants, on the embeddings, on attention's scores,
// on what each branch adds, and under the logits.
#pragma once

#include "runtime/model/families/llama_style.h"

namespace weft::families {

class GraniteStyle : public LlamaStyle {
 public:
  GraniteStyle(const JsonField& config, Blueprint& model)
      : LlamaStyle(config, {.context = 2048}, model) {}

  float BranchGain() const { return ReadFactor(config_["residual_multiplier"], 1); }

  layers::AttentionSpec ScaledAttention(int layer) const {
    layers::AttentionSpec spec = Attention(layer);
    spec.qkv_biased = spec.output_biased = config_["attention_bias"].Or(false);
    spec.scale = ReadFactor(config_["attention_multiplier"], 1);
    spec.gain = BranchGain();
    return spec;
  }

  void AddScaledEnds() const {
    AddEnds({.embedding_gain = ReadFactor(config_["embedding_multiplier"], 1),
             .head_gain = 1 / ReadFactor(config_["logits_scaling"], 1)});
  }
};

}  // namespace weft::families
