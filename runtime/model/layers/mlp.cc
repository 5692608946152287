#include "runtime/model/layers/mlp.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

using Join = ProjectionSpec::Join;

LinearSpec Part(const MlpSpec& spec, const std::string& name, int outputs) {
  return {spec.module + "." + name, outputs, spec.biased};
}

Branch UpAndDown(Blueprint& model, const MlpSpec& spec, std::vector<LinearSpec> parts, Join join) {
  Inventory& inventory = model.inventory;
  const int hidden = model.config.hidden_size;
  const Id up = inventory.Add(ProjectionSpec{hidden, std::move(parts), spec.activation, join});
  const Id down = inventory.Add(ProjectionSpec{
      .inputs = spec.width, .parts = {Part(spec, spec.down, hidden)}, .gain = spec.gain});
  const Id inner = inventory.Add(ScratchSpec{"inside of an MLP", spec.width});
  inventory.facts.push_back(
      {"MLP", absl::StrCat(spec.width, " wide, ", join == Join::kGated ? "gated " : "",
                           std::string(NameOf(spec.activation)))});

  return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    pass.Project(up, in, pass.Rows(inner));
    pass.Project(down, pass.Rows(inner), out, combine);
  };
}

}  // namespace

Branch Mlp(Blueprint& model, const MlpSpec& spec) {
  return UpAndDown(model, spec, {Part(spec, spec.up, spec.width)}, Join::kSideBySide);
}

Branch GatedMlp(Blueprint& model, const MlpSpec& spec) {
  return UpAndDown(model, spec,
                   {Part(spec, "gate_proj", spec.width), Part(spec, spec.up, spec.width)},
                   Join::kGated);
}

Branch FusedGatedMlp(Blueprint& model, const MlpSpec& spec) {
  return UpAndDown(model, spec, {Part(spec, "gate_up_proj", 2 * spec.width)}, Join::kGated);
}

}  // namespace weft::layers
