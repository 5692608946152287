#include "runtime/model/layers/delta_net.h"

#include <initializer_list>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

// A module with fields of those sizes for each key head in turn. It is read field by field.
LinearSpec ByField(const std::string& module, int key_heads, std::initializer_list<int> sizes) {
  Selection selection{.runs = key_heads};
  int first = 0;
  for (const int size : sizes) {
    selection.fields.push_back({first, size});
    first += size;
  }
  return {.module = module, .outputs = key_heads * first, .selection = selection};
}

std::vector<LinearSpec> PartsOfQkvz(const DeltaNetSpec& spec) {
  const DeltaShape& shape = spec.shape;
  if (spec.projections == DeltaProjections::kSeparate) {
    return {{spec.module + ".in_proj_qkv", shape.convolved()},
            {spec.module + ".in_proj_z", shape.values()}};
  }
  const int values = shape.values() / shape.key_heads;
  return {ByField(spec.module + ".in_proj_qkvz", shape.key_heads,
                  {shape.key_size, shape.key_size, values, values})};
}

std::vector<LinearSpec> PartsOfGates(const DeltaNetSpec& spec) {
  const DeltaShape& shape = spec.shape;
  if (spec.projections == DeltaProjections::kSeparate) {
    return {{spec.module + ".in_proj_b", shape.value_heads},
            {spec.module + ".in_proj_a", shape.value_heads}};
  }
  const int heads = shape.value_heads / shape.key_heads;
  return {ByField(spec.module + ".in_proj_ba", shape.key_heads, {heads, heads})};
}

}  // namespace

Branch DeltaNet(Blueprint& model, const DeltaNetSpec& spec) {
  Inventory& inventory = model.inventory;
  const int hidden = model.config.hidden_size;
  const DeltaShape& shape = spec.shape;

  const Id qkvz_matrix = inventory.Add(ProjectionSpec{hidden, PartsOfQkvz(spec)});
  // This one is tiny, and an error in a decay compounds from token to token.
  const Id gates_matrix = inventory.Add(
      ProjectionSpec{.inputs = hidden, .parts = PartsOfGates(spec), .keeps_floats = true});
  const Id output_matrix =
      inventory.Add(ProjectionSpec{shape.values(), {{spec.module + ".out_proj", hidden}}});
  const Id weights = inventory.Add(DeltaSpec{spec.module, shape, spec.epsilon});
  const int state_layer = inventory.AddState(shape);
  const Id qkvz =
      inventory.Add(ScratchSpec{"DeltaNet's inputs", shape.convolved() + shape.values()});
  const Id gates = inventory.Add(
      ScratchSpec{"DeltaNet's gates", 2 * shape.value_heads, ScratchSpec::Kind::kFloats});
  const Id attended = inventory.Add(ScratchSpec{"attended values", shape.values()});
  inventory.facts.push_back(
      {"DeltaNet", absl::StrCat(shape.key_heads, " key heads of ", shape.key_size, " and ",
                                shape.value_heads, " value heads of ", shape.value_size)});

  return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    pass.Project(qkvz_matrix, in, pass.Rows(qkvz));
    pass.Project(gates_matrix, in, pass.Rows(gates));
    pass.step().DeltaRule(pass[weights], pass.page_memory(), state_layer, pass.Rows(qkvz),
                          pass.Rows(gates), pass.Rows(attended));
    pass.Project(output_matrix, pass.Rows(attended), out, combine);
  };
}

}  // namespace weft::layers
