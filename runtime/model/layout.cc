#include "runtime/model/layout.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/layer_finder.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {
namespace {

// A tied checkpoint may hold the table under either name, or under both.
void FindTables(const TablesSpec& tables, const ModelConfig& config, LayerFinder& finder,
                ModelLayout& layout) {
  const bool has_both = finder.HasLinear(tables.embedding) && finder.HasLinear(tables.head);
  if (!tables.tied || has_both) {
    layout.embedding = finder.Table(tables.embedding, config.hidden_size, config.vocabulary);
    layout.head =
        finder.Linear(tables.head, config.hidden_size, config.vocabulary, tables.head_biased);
    return;
  }
  layout.head = finder.Table(finder.HasLinear(tables.head) ? tables.head : tables.embedding,
                             config.hidden_size, config.vocabulary);
  layout.head.biased = tables.head_biased;
  if (layout.head.biased) {
    layout.head.bias = finder.Vector(tables.head + ".bias", config.vocabulary);
  }
}

StoredNorm FindNorm(const NormSpec& spec, LayerFinder& finder) {
  using enum NormSpec::Scale;
  StoredNorm norm;
  if (spec.scale == kNumber) {
    norm.scale = finder.Number(spec.module);
  } else if (spec.scale != kOnes) {
    norm.scale = finder.Vector(spec.module + (spec.scale == kVector ? "" : ".weight"), spec.width);
  }
  if (spec.kind == NormKind::kLayer) norm.bias = finder.Vector(spec.module + ".bias", spec.width);
  return norm;
}

// The sizes and the arrangement of a layer's two stacks.
StoredExperts StacksOf(const ExpertsSpec& spec) {
  const auto stack = [&](int inputs, int outputs) {
    return StoredLinear{.inputs = inputs,
                        .outputs = outputs,
                        .biased = spec.interleaved,
                        .stack = spec.experts,
                        .input_first = spec.interleaved};
  };
  StoredLinear up = stack(spec.inputs, 2 * spec.width);
  if (spec.interleaved) up.selection = {spec.width, {{0, 1}, {1, 1}}};
  return {.up = {up}, .down = {stack(spec.width, spec.inputs)}};
}

std::string UpStack(const ExpertsSpec& spec) { return spec.module + ".gate_up_proj"; }
std::string DownStack(const ExpertsSpec& spec) { return spec.module + ".down_proj"; }

std::string ExpertName(const ExpertsSpec& spec, int expert, const std::string& part) {
  if (!spec.numbered) return absl::StrCat(spec.module, ".", part);
  return absl::StrCat(spec.module, ".", expert, ".", part);
}

// GPTQModel cuts GraniteMoE's stacks into such modules.
std::string SliceName(const std::string& stack, int expert) {
  return absl::StrCat(stack, ".", expert, ".linear");
}

StoredExperts FindExperts(const ExpertsSpec& spec, LayerFinder& finder) {
  const bool has_slices = !spec.interleaved && finder.HasLinear(SliceName(UpStack(spec), 0));
  StoredExperts stored;
  if (has_slices || !spec.numbered || finder.HasLinear(ExpertName(spec, 0, spec.gate))) {
    const auto find = [&](const std::string& module, int inputs, int outputs) {
      return finder.Linear(module, inputs, outputs, spec.interleaved);
    };
    for (int expert = 0; expert < spec.experts && finder.ok(); ++expert) {
      if (has_slices) {
        stored.up.push_back(find(SliceName(UpStack(spec), expert), spec.inputs, 2 * spec.width));
        stored.down.push_back(find(SliceName(DownStack(spec), expert), spec.width, spec.inputs));
        continue;
      }
      stored.up.push_back(find(ExpertName(spec, expert, spec.gate), spec.inputs, spec.width));
      stored.up.push_back(find(ExpertName(spec, expert, spec.up), spec.inputs, spec.width));
      stored.down.push_back(find(ExpertName(spec, expert, spec.down), spec.width, spec.inputs));
    }
    if (finder.ok()) finder.Refuse(CheckExpertsAgree(stored));
  } else {
    stored = StacksOf(spec);
    stored.up[0] = finder.Linear(UpStack(spec), stored.up[0]);
    stored.down[0] = finder.Linear(DownStack(spec), stored.down[0]);
  }
  if (!spec.bias_tensor.empty())
    stored.routing_biases = finder.Vector(spec.bias_tensor, spec.experts);
  if (!spec.gain_tensor.empty())
    stored.routing_gains = finder.Vector(spec.gain_tensor, spec.experts);
  return stored;
}

StoredLinear SizesOf(const LinearSpec& part, int inputs) {
  return {.inputs = inputs,
          .outputs = part.outputs,
          .biased = part.biased,
          .selection = part.selection};
}

LinearSpec ExpansionOf(const LatentSpec& spec) {
  const LatentShape& shape = spec.shape;
  return {spec.module + ".kv_b_proj", shape.heads * (shape.key_size + shape.value_size)};
}

StoredLatent FindLatent(const LatentSpec& spec, LayerFinder& finder) {
  const LatentShape& shape = spec.shape;
  const StoredTensor* norm = finder.Vector(spec.module + ".kv_a_layernorm.weight", shape.latent);
  if (const std::string keys = spec.module + ".k_b_proj";
      finder.checkpoint().is_gguf() && finder.HasLinear(keys)) {
    return {norm,
            {finder.Linear(spec.module + ".v_b_proj", shape.latent, shape.heads * shape.value_size,
                           false),
             finder.Linear(keys, shape.key_size, shape.heads * shape.latent, false)}};
  }
  const LinearSpec whole = ExpansionOf(spec);
  return {norm, {finder.Linear(whole.module, SizesOf(whole, shape.latent))}};
}

StoredDelta FindDelta(const DeltaSpec& spec, LayerFinder& finder) {
  const DeltaShape& shape = spec.shape;
  const bool negated = finder.checkpoint().is_gguf();
  return {
      .taps = finder.Required(spec.module + ".conv1d.weight", kFloatTypes,
                              {shape.convolved(), 1, DeltaShape::kTaps}),
      .decay_rates = finder.Vector(spec.module + (negated ? ".A" : ".A_log"), shape.value_heads),
      .rates_are_negated = negated,
      .step_biases = finder.Vector(spec.module + ".dt_bias", shape.value_heads),
      .norm = finder.Vector(spec.module + ".norm.weight", shape.value_size)};
}

// Floats, if there is no scheme.
StoredLinear Assumed(StoredLinear layer, const Scheme* scheme, DType dtype) {
  layer.dtype = dtype;
  if (scheme == nullptr) return layer;
  const Block block = scheme->block.Within(layer.outputs, layer.inputs);
  layer.format = scheme->format;
  layer.bits = scheme->bits;
  layer.groups = CeilDiv(layer.inputs, block.inputs);
  layer.group_size = block.inputs;
  layer.outputs_per_scale = block.outputs;
  return layer;
}

void Append(const std::vector<StoredLinear>& more, std::vector<StoredLinear>& layers) {
  layers.insert(layers.end(), more.begin(), more.end());
}

}  // namespace

std::vector<StoredLinear> ModelLayout::body() const {
  std::vector<StoredLinear> layers;
  for (const StoredProjection& projection : projections) {
    if (!projection.keeps_floats) Append(projection.parts, layers);
  }
  for (const StoredExperts& layer : experts) {
    Append(layer.up, layers);
    Append(layer.down, layers);
  }
  return layers;
}

std::vector<StoredLinear> ModelLayout::kept_floats() const {
  std::vector<StoredLinear> layers;
  for (const StoredProjection& projection : projections) {
    if (projection.keeps_floats) Append(projection.parts, layers);
  }
  for (const auto& [norm, expansion] : latents) {
    const auto add = [&, dtype = expansion.dtype()](const StoredLinear& part) {
      layers.push_back({.inputs = part.inputs, .outputs = part.outputs, .dtype = dtype});
    };
    add(expansion.main);
    if (expansion.keys) add(*expansion.keys);
  }
  return layers;
}

absl::StatusOr<ModelLayout> FindLayout(const Blueprint& blueprint, const Checkpoint& checkpoint) {
  const Inventory& inventory = blueprint.inventory;
  LayerFinder finder(checkpoint);
  ModelLayout layout{.asymmetric = checkpoint.quantization().asymmetric};
  FindTables(inventory.tables, blueprint.config, finder, layout);
  for (const LookupSpec& table : inventory.lookups) {
    layout.lookups.push_back(finder.Table(table.module, table.width, blueprint.config.vocabulary));
  }
  for (const ProjectionSpec& spec : inventory.projections) {
    layout.projections.push_back({.keeps_floats = spec.keeps_floats});
    for (const LinearSpec& part : spec.parts) {
      layout.projections.back().parts.push_back(
          finder.Linear(part.module, SizesOf(part, spec.inputs)));
    }
  }
  for (const ExpertsSpec& spec : inventory.experts)
    layout.experts.push_back(FindExperts(spec, finder));
  for (const LatentSpec& spec : inventory.latents) {
    layout.latents.push_back(FindLatent(spec, finder));
  }
  for (const DeltaSpec& spec : inventory.deltas) layout.deltas.push_back(FindDelta(spec, finder));
  for (const NormSpec& norm : inventory.norms) layout.norms.push_back(FindNorm(norm, finder));
  for (const VectorSpec& spec : inventory.vectors) {
    layout.vectors.push_back(finder.Vector(spec.tensor, spec.size));
  }
  WEFT_RETURN_IF_ERROR(finder.Finish(inventory.unused_prefixes));

  // As in transformers, two tables that differ stay apart, whatever the config says.
  if (inventory.tables.tied && layout.embedding) {
    WEFT_ASSIGN_OR_RETURN(const bool same,
                          HoldTheSameValues(*layout.embedding->weights, *layout.head.weights));
    if (same) layout.embedding.reset();
  }
  return layout;
}

ModelLayout AssumeLayout(const Blueprint& blueprint, const QuantizationConfig& quantization) {
  const Inventory& inventory = blueprint.inventory;
  const ModelConfig& config = blueprint.config;
  const auto table = [&](int width) {
    return StoredLinear{.inputs = width, .outputs = config.vocabulary, .dtype = config.dtype};
  };
  ModelLayout layout{.head = table(config.hidden_size), .asymmetric = quantization.asymmetric};
  if (!inventory.tables.tied) layout.embedding = layout.head;
  for (const LookupSpec& spec : inventory.lookups) layout.lookups.push_back(table(spec.width));
  for (const ProjectionSpec& spec : inventory.projections) {
    layout.projections.push_back({.keeps_floats = spec.keeps_floats});
    for (const LinearSpec& part : spec.parts) {
      layout.projections.back().parts.push_back(
          Assumed(SizesOf(part, spec.inputs),
                  spec.keeps_floats ? nullptr : quantization.SchemeOf(part.module), config.dtype));
    }
  }
  for (const ExpertsSpec& spec : inventory.experts) {
    StoredExperts& stacks = layout.experts.emplace_back(StacksOf(spec));
    const auto assume = [&](StoredLinear& stack, const std::string& part, const std::string& name) {
      const bool is_float = quantization.float_modules.Match(name);
      stack = Assumed(stack, is_float ? nullptr : quantization.SchemeOf(ExpertName(spec, 0, part)),
                      config.dtype);
    };
    assume(stacks.up[0], spec.gate, UpStack(spec));
    assume(stacks.down[0], spec.down, DownStack(spec));
  }
  for (const LatentSpec& spec : inventory.latents) {
    const LinearSpec part = ExpansionOf(spec);
    layout.latents.push_back(
        {.expansion = {Assumed(SizesOf(part, spec.shape.latent), quantization.SchemeOf(part.module),
                               config.dtype)}});
  }
  return layout;
}

}  // namespace weft
