#include "runtime/model/memory.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "runtime/model/model_files.h"

namespace weft {
namespace {

// The back end keeps these rows itself, and all layers share them. A device with memory of its own
// holds every choice of every token at once, and the host works through a few experts at a time.
size_t RoutedBytes(const Inventory& inventory, const Traits& traits, size_t tokens) {
  size_t bytes = 0;
  for (const ExpertsSpec& spec : inventory.experts) {
    const size_t rows = traits.shares_memory ? tokens : tokens * spec.routing.chosen;
    const size_t row = sizeof(float) * spec.inputs + SizeOf(traits.activations) * spec.width;
    bytes = std::max(bytes, rows * row);
  }
  return bytes;
}

// The back end keeps these too: each head's query, taken back to the latent's width, for as many
// as it works through at a time.
size_t AbsorbedBytes(const Inventory& inventory, const Traits& traits, size_t tokens) {
  const size_t most = traits.shares_memory ? 8192 : 32768;
  size_t bytes = 0;
  for (const LatentShape& shape : inventory.latent_shapes) {
    const size_t rows = std::max(tokens, std::min(tokens * shape.heads, most));
    bytes += rows * (shape.latent + shape.rotated) * SizeOf(traits.activations);
  }
  return bytes;
}

// And a device with memory of its own convolves a whole batch before the delta rule.
size_t ConvolvedBytes(const Inventory& inventory, const Traits& traits, size_t tokens) {
  return traits.shares_memory ? 0 : sizeof(float) * tokens * inventory.state_shape.convolved();
}

}  // namespace

Tensor ShapeOf(const ScratchSpec& spec, const Traits& traits, const BatchLimits& limits) {
  using Kind = ScratchSpec::Kind;
  return {.dtype = spec.kind == Kind::kActivations ? traits.activations : DType::kF32,
          .rows = spec.kind == Kind::kLogits ? std::min(limits.tokens, traits.head_rows)
                                             : limits.tokens,
          .columns = spec.columns};
}

size_t WorkspaceBytes(const Blueprint& blueprint, const Traits& traits, const BatchLimits& limits) {
  size_t bytes = sizeof(float) * limits.tokens * blueprint.config.hidden_size;
  for (const ScratchSpec& spec : blueprint.inventory.scratch) {
    const Tensor shape = ShapeOf(spec, traits, limits);
    bytes += SizeOf(shape.dtype) * shape.rows * shape.columns;
  }
  for (const RotarySpec& rotary : blueprint.inventory.rotaries) {
    bytes += 2 * sizeof(float) * rotary.frequencies.size() * limits.context;
  }
  return bytes + RoutedBytes(blueprint.inventory, traits, limits.tokens) +
         AbsorbedBytes(blueprint.inventory, traits, limits.tokens) +
         ConvolvedBytes(blueprint.inventory, traits, limits.tokens);
}

absl::StatusOr<DeviceMemory> MemoryLeftBy(const std::string& source, const Blueprint& blueprint,
                                          const WeightPlan& weights, const BatchLimits& limits,
                                          const Backend& backend) {
  if (const std::optional<std::string> reason = WhyNotOn(backend, blueprint)) {
    return absl::InvalidArgumentError(
        absl::StrCat(source, ": cannot run on ", backend.description(), ": ", *reason));
  }
  DeviceMemory left = backend.memory();
  if (weights.peak_bytes > left.available) {
    return absl::ResourceExhaustedError(absl::StrCat(
        source, ": the weights (", weights.description, ") need ", weights.DescribeSize(), ", but ",
        backend.description(), " has ", DescribeBytes(left.available),
        " free; use a smaller model, or one quantized to fewer bits"));
  }
  left.available -= weights.estimated_bytes;
  const size_t workspace = WorkspaceBytes(blueprint, backend.traits(), limits);
  if (workspace > left.available) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "batches of ", limits.tokens, " tokens and a context of ", limits.context, " need ",
        DescribeBytes(workspace), ", but the weights leave ", DescribeBytes(left.available), " on ",
        backend.description(), "; lower --max-batch-tokens or --max-context"));
  }
  left.available -= workspace;
  return left;
}

}  // namespace weft
