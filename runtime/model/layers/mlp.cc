#include "runtime/model/layers/mlp.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

using Join = ProjectionSpec::Join;

Branch UpAndDown(Blueprint& model, const MlpSpec& spec, Join join) {
  Inventory& inventory = model.inventory;
  const int hidden = model.config.hidden_size;
  std::vector<LinearSpec> parts;
  if (join == Join::kGated) parts.push_back({spec.module + ".gate_proj", spec.width, spec.biased});
  parts.push_back({spec.module + "." + spec.up, spec.width, spec.biased});

  const Id up = inventory.Add(ProjectionSpec{hidden, std::move(parts), spec.activation, join});
  const Id down = inventory.Add(
      ProjectionSpec{spec.width, {{spec.module + "." + spec.down, hidden, spec.biased}}});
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
  return UpAndDown(model, spec, Join::kSideBySide);
}

Branch GatedMlp(Blueprint& model, const MlpSpec& spec) {
  return UpAndDown(model, spec, Join::kGated);
}

}  // namespace weft::layers
