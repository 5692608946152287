#include "runtime/model/layout.h"

#include "runtime/base/status.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {
namespace {

// A tied checkpoint may hold the table under either name, or under both.
void FindTables(const TablesSpec& tables, const ModelConfig& config, LayerFinder& finder,
                ModelLayout& layout) {
  const bool has_both = finder.HasLinear(tables.embedding) && finder.HasLinear(tables.head);
  if (!tables.tied || has_both) {
    layout.embedding = finder.FloatLinear(tables.embedding, config.hidden_size, config.vocabulary);
    layout.head =
        finder.Linear(tables.head, config.hidden_size, config.vocabulary, tables.head_biased);
    return;
  }
  layout.head = finder.FloatLinear(finder.HasLinear(tables.head) ? tables.head : tables.embedding,
                                   config.hidden_size, config.vocabulary);
  layout.head.biased = tables.head_biased;
  if (layout.head.biased) {
    layout.head.bias = finder.Vector(tables.head + ".bias", config.vocabulary);
  }
}

StoredNorm FindNorm(const NormSpec& spec, LayerFinder& finder) {
  StoredNorm norm;
  if (spec.kind != NormKind::kNone) norm.scale = finder.Vector(spec.module + ".weight", spec.width);
  if (spec.kind == NormKind::kLayer) norm.bias = finder.Vector(spec.module + ".bias", spec.width);
  return norm;
}

}  // namespace

std::vector<StoredLinear> ModelLayout::body() const {
  std::vector<StoredLinear> layers;
  for (const std::vector<StoredLinear>& parts : projections) {
    layers.insert(layers.end(), parts.begin(), parts.end());
  }
  return layers;
}

absl::StatusOr<ModelLayout> FindLayout(const Blueprint& blueprint, const Checkpoint& checkpoint) {
  const Inventory& inventory = blueprint.inventory;
  LayerFinder finder(checkpoint);
  ModelLayout layout;
  FindTables(inventory.tables, blueprint.config, finder, layout);
  for (const ProjectionSpec& projection : inventory.projections) {
    std::vector<StoredLinear>& parts = layout.projections.emplace_back();
    for (const LinearSpec& part : projection.parts) {
      parts.push_back(finder.Linear(part.module, projection.inputs, part.outputs, part.biased));
    }
  }
  for (const NormSpec& norm : inventory.norms) layout.norms.push_back(FindNorm(norm, finder));
  WEFT_RETURN_IF_ERROR(finder.Finish());

  // As in transformers, two tables that differ stay apart, whatever the config says.
  if (inventory.tables.tied && layout.embedding) {
    WEFT_ASSIGN_OR_RETURN(const bool same,
                          HoldTheSameValues(*layout.embedding->weights, *layout.head.weights));
    if (same) layout.embedding.reset();
  }
  return layout;
}

ModelLayout AssumeLayout(const Blueprint& blueprint, const QuantizationConfig& quantization) {
  const ModelConfig& config = blueprint.config;
  ModelLayout layout{
      .head = {.inputs = config.hidden_size, .outputs = config.vocabulary, .dtype = config.dtype}};
  if (!blueprint.inventory.tables.tied) layout.embedding = layout.head;
  for (const ProjectionSpec& projection : blueprint.inventory.projections) {
    const int group_size =
        quantization.group_sizes.empty() ? projection.inputs : *quantization.group_sizes.begin();
    std::vector<StoredLinear>& parts = layout.projections.emplace_back();
    for (const LinearSpec& part : projection.parts) {
      parts.push_back({.inputs = projection.inputs,
                       .outputs = part.outputs,
                       .format = quantization.format,
                       .dtype = config.dtype,
                       .bits = quantization.bits,
                       .groups = CeilDiv(projection.inputs, group_size),
                       .group_size = group_size});
    }
  }
  return layout;
}

}  // namespace weft
