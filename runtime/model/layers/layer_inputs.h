// Per-layer embeddings. A token has a short vector for each layer, which is its share of a second
// table's row plus its share of a projection of its embedding. A layer's small MLP is gated by it.
#pragma once

#include <string>

#include "runtime/model/blueprint.h"

namespace weft::layers {

struct LayerInputsSpec {
  // The back ends take views of columns that start at a multiple of this.
  static constexpr int kWidthMultiple = 8;

  std::string table;
  std::string projection;
  NormSpec norm;  // Of each layer's share of the projection, and so as wide as its vector.
  Activation activation = Activation::kGeluTanh;
};

class LayerInputs {
 public:
  // Adds the stage that makes the vectors. No block may come before it. `model` outlives this.
  LayerInputs(Blueprint& model, const LayerInputsSpec& spec);

  // down(activation(gate(x)) * that layer's vector)
  Branch Mlp(int layer, const std::string& gate, const std::string& down) const;

 private:
  Blueprint& model_;
  const int width_;
  const Activation activation_;
  const Id<ScratchSpec> vectors_;  // All layers' side by side. They last for the whole pass.
  const Id<NormSpec> to_activations_;
};

}  // namespace weft::layers
