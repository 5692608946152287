// The settings and the tensor names that most families took over from Llama.
#pragma once

#include <string>

#include "runtime/base/json.h"
#include "runtime/model/blueprint.h"
#include "runtime/model/layers/attention.h"
#include "runtime/model/layers/mlp.h"

namespace weft::families {

// What a family assumes for the keys that config.json lacks.
struct LlamaDefaults {
  int context = 0;
  int kv_heads = 0;   // 0: as many as there are query heads.
  int head_size = 0;  // 0: the hidden size shared among them.
  int window = 0;     // 0: none.
  double epsilon = 1e-6;
  double rotary_base = 10000;
  bool tied = false;
};

class LlamaStyle {
 public:
  // Completes `model.config`. `model` outlives this.
  LlamaStyle(JsonField config, const LlamaDefaults& defaults, Blueprint& model);

  // A layer's parts as Llama has them, with no bias and no window, for a family to adjust.
  layers::AttentionSpec Attention(int layer) const;
  layers::MlpSpec Mlp(int layer) const;
  // An RMS norm in a layer, such as "input_layernorm". It is as wide as the residual stream.
  NormSpec Norm(int layer, const std::string& name) const;
  NormSpec Norm(int layer, const std::string& name, int width) const;

  // `sliding_window` if the layer slides, and otherwise 0. `layer_types` overrules the default.
  int Window(int layer, bool slides_by_default) const;

  // Attention and a gated MLP, each after its norm and inside a residual connection.
  void AddBlock(int layer, const layers::AttentionSpec& attention,
                const layers::MlpSpec& mlp) const;
  // The embedding and the head, once all blocks are there.
  void AddEnds() const;

 private:
  const JsonField config_;
  const LlamaDefaults defaults_;
  Blueprint& model_;
  float epsilon_;
  layers::AttentionSpec attention_;
  layers::MlpSpec mlp_;
};

}  // namespace weft::families
