#include "runtime/model/layers/layer_inputs.h"

#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"
#include "runtime/model/layers/residual.h"
#include "runtime/model/pass.h"

namespace weft::layers {

LayerInputs::LayerInputs(Blueprint& model, const LayerInputsSpec& spec)
    : model_(model),
      width_(spec.norm.width),
      activation_(spec.activation),
      vectors_(model.inventory.Add(ScratchSpec{"every layer's input", model.config.layers * width_,
                                               ScratchSpec::Kind::kFloats})),
      to_activations_(model.inventory.Add(
          NormSpec{.kind = NormKind::kNone, .width = width_, .scale = NormSpec::Scale::kOnes})) {
  Inventory& inventory = model.inventory;
  const int hidden = model.config.hidden_size;
  const int columns = model.config.layers * width_;
  // The sum of the two shares is divided by the root of 2.
  constexpr float kShare = 1 / std::numbers::sqrt2_v<float>;
  const float table_gain = kShare * std::sqrt(static_cast<float>(width_));
  NormSpec shared_norm = spec.norm;
  shared_norm.gain *= kShare;

  const Id table = inventory.Add(LookupSpec{spec.table, columns});
  const Id norm = inventory.Add(shared_norm);
  const Id matrix =
      inventory.Add(ProjectionSpec{.inputs = hidden,
                                   .parts = {{spec.projection, columns}},
                                   .gain = 1 / std::sqrt(static_cast<float>(hidden))});
  const Id projected =
      inventory.Add(ScratchSpec{"a projected embedding", columns, ScratchSpec::Kind::kFloats});
  const NormedBranch project = AfterNorm(
      model, NoNorm(model), [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
        pass.Project(matrix, in, out, combine);
      });

  model.stages.emplace_back([=, width = width_, vectors = vectors_](const Pass& pass, Tensor x) {
    pass.step().Embed(pass[table], table_gain, pass.Rows(vectors));
    project.run(pass, x, pass.Rows(projected), Combine::kStore);
    for (int first = 0; first < columns; first += width) {
      pass.step().Norm(pass[norm], pass.Rows(projected).Columns(first, width),
                       pass.Rows(vectors).Columns(first, width), Combine::kAdd);
    }
  });
}

Branch LayerInputs::Mlp(int layer, const std::string& gate, const std::string& down) const {
  Inventory& inventory = model_.inventory;
  const int hidden = model_.config.hidden_size;
  const Id gate_matrix = inventory.Add(ProjectionSpec{hidden, {{gate, width_}}, activation_});
  const Id down_matrix = inventory.Add(ProjectionSpec{width_, {{down, hidden}}});
  const Id inner = inventory.Add(ScratchSpec{"inside of an MLP", width_});
  inventory.facts.push_back({"per-layer embedding", absl::StrCat(width_, " wide")});

  return [=, width = width_, vectors = vectors_, to_activations = to_activations_](
             const Pass& pass, Tensor in, Tensor out, Combine combine) {
    pass.step().Norm(pass[to_activations], pass.Rows(vectors).Columns(layer * width, width),
                     pass.Rows(inner), Combine::kStore);
    pass.Project(gate_matrix, in, pass.Rows(inner), Combine::kMultiply);
    pass.Project(down_matrix, pass.Rows(inner), out, combine);
  };
}

}  // namespace weft::layers
