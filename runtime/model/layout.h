// Where a checkpoint has the tensors that a model's layers ask for, and in what form.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/expansion.h"
#include "runtime/checkpoint/experts.h"
#include "runtime/checkpoint/stored_linear.h"
#include "runtime/model/blueprint.h"

namespace weft {

// Each is null if that kind of norm has none.
struct StoredNorm {
  const StoredTensor* scale = nullptr;
  const StoredTensor* bias = nullptr;
};

struct StoredProjection {
  std::vector<StoredLinear> parts;
  bool keeps_floats = false;  // As in its spec.
};

struct StoredLatent {
  const StoredTensor* norm = nullptr;
  StoredExpansion expansion;
};

struct StoredDelta {
  const StoredTensor* taps = nullptr;
  const StoredTensor* decay_rates = nullptr;  // Their logarithms,
  bool rates_are_negated = false;             // or else themselves with a minus.
  const StoredTensor* step_biases = nullptr;
  const StoredTensor* norm = nullptr;
};

// The lists are in the inventory's order.
struct ModelLayout {
  std::optional<StoredLinear> embedding;  // Absent if the head serves as the table too.
  StoredLinear head;
  std::vector<StoredLinear> lookups;
  std::vector<StoredProjection> projections;
  std::vector<StoredExperts> experts;
  std::vector<StoredLatent> latents;
  std::vector<StoredDelta> deltas;
  std::vector<StoredNorm> norms;
  std::vector<const StoredTensor*> vectors;
  bool asymmetric = false;  // What the settings say of integer codes.

  // The layers that --quantize is for: all experts, and the projections that do not keep floats.
  std::vector<StoredLinear> body() const;
  // The rest of the layers' matrices. An expansion counts as the floats that it becomes.
  std::vector<StoredLinear> kept_floats() const;
};

absl::StatusOr<ModelLayout> FindLayout(const Blueprint& blueprint, const Checkpoint& checkpoint);

// The matrices that the settings alone suggest. They have sizes, and no tensors.
ModelLayout AssumeLayout(const Blueprint& blueprint, const QuantizationConfig& quantization);

}  // namespace weft
