// The settings and the tensor names that most families took over from Llama.
#pragma once

#include <string>

#include "runtime/base/json.h"
#include "runtime/model/blueprint.h"
#include "runtime/model/families/rotary_settings.h"
#include "runtime/model/families/settings.h"
#include "runtime/model/layers/attention.h"
#include "runtime/model/layers/mixture.h"
#include "runtime/model/layers/mlp.h"

namespace weft::families {

// Only a text_config leaves these out, so most families have none. With 0, the key is required.
struct UsualSizes {
  int vocabulary = 0;
  int layers = 0;
  int hidden = 0;
  int mlp = 0;
  int query_heads = 0;
};

// What a family assumes for the keys that config.json lacks.
struct LlamaDefaults {
  UsualSizes sizes;
  int context = 0;
  int kv_heads = 0;   // 0: as many as there are query heads.
  int head_size = 0;  // 0: the hidden size shared among them.
  const char* head_size_key = "head_dim";
  int window = 0;                                      // 0: none.
  const char* other_layer_type = "sliding_attention";  // Beside full_attention.
  double epsilon = 1e-6;
  RotaryDefaults rotary;
  bool tied = false;
  const char* activation_key = "hidden_act";
  Activation activation = Activation::kSilu;
  NormSpec::Scale norm_scale = NormSpec::Scale::kWeight;
};

// Such as "model.layers.3.mlp".
std::string InLayer(int layer, const std::string& name);

class LlamaStyle {
 public:
  // Completes `model.config`. `model` outlives this.
  LlamaStyle(JsonField config, const LlamaDefaults& defaults, Blueprint& model);

  // A layer's parts as Llama has them, with no bias and no window, for a family to adjust.
  layers::AttentionSpec Attention(int layer) const;
  layers::MlpSpec Mlp(int layer) const;
  // With the window and the rotary embedding of a layer that slides, or of one that does not.
  layers::AttentionSpec Attention(int layer, bool slides) const;
  // Experts in the MLP's place and of its width, chosen by a softmax that is then renormalized.
  layers::MixtureSpec Mixture(int layer, ExpertCounts counts) const;

  // An RMS norm in a layer, such as "input_layernorm". It is as wide as the residual stream.
  NormSpec Norm(int layer, const std::string& name) const;
  NormSpec Norm(int layer, const std::string& name, int width) const;
  // q_norm and k_norm, for each head by itself.
  layers::AttentionNorms HeadNorms(int layer, int head_size) const;

  // `layer_types` overrules the default of both.
  bool HasFullAttention(int layer, bool by_default) const;
  bool Slides(int layer, bool by_default) const { return !HasFullAttention(layer, !by_default); }
  // `sliding_window`, or 0.
  int Window() const;

  // Attention and an MLP, each after its norm and inside a residual connection.
  void AddBlock(int layer, Branch attention, Branch mlp) const;
  void AddBlock(int layer, const layers::AttentionSpec& attention, Branch mlp) const;
  void AddBlock(int layer, const layers::AttentionSpec& attention,
                const layers::MlpSpec& gated_mlp) const;
  // The embedding and the head, once all blocks are there. `tables` has their gains and softcap.
  void AddEnds(TablesSpec tables = {}) const;

 protected:
  const JsonField config_;
  const LlamaDefaults defaults_;
  Blueprint& model_;
  const float epsilon_;

 private:
  layers::AttentionSpec attention_;
  layers::MlpSpec mlp_;
};

}  // namespace weft::families
