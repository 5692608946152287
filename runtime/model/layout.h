// Where a checkpoint has the tensors that a model's layers ask for, and in what form.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/layer_finder.h"
#include "runtime/model/blueprint.h"

namespace weft {

// Each is null if that kind of norm has none.
struct StoredNorm {
  const StoredTensor* scale = nullptr;
  const StoredTensor* bias = nullptr;
};

// The lists are in the inventory's order.
struct ModelLayout {
  std::optional<StoredLinear> embedding;  // Absent if the head serves as the table too.
  StoredLinear head;
  std::vector<std::vector<StoredLinear>> projections;
  std::vector<StoredNorm> norms;

  // The parts of all projections.
  std::vector<StoredLinear> body() const;
};

absl::StatusOr<ModelLayout> FindLayout(const Blueprint& blueprint, const Checkpoint& checkpoint);

// The matrices that the settings alone suggest. They have sizes, and no tensors.
ModelLayout AssumeLayout(const Blueprint& blueprint, const QuantizationConfig& quantization);

}  // namespace weft
