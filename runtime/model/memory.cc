#include "runtime/model/memory.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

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
  return bytes + RoutedBytes(blueprint.inventory, traits, limits.tokens);
}

absl::Status CheckWeightsFit(const std::string& source, const WeightPlan& plan,
                             const Backend& backend) {
  const size_t available = backend.memory().available;
  if (plan.estimated_bytes <= available) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      source, ": the weights (", plan.description, ") need ", DescribeBytes(plan.estimated_bytes),
      ", but ", backend.description(), " has ", DescribeBytes(available),
      " free; use a smaller model, or one quantized to fewer bits"));
}

}  // namespace weft
