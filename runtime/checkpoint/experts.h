// From a checkpoint's experts to the weights that a back end loads.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/checkpoint/stored_linear.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {

// Either each list is one stack, or `up` has each expert's gate and up, and `down` its down.
struct StoredExperts {
  std::vector<StoredLinear> up;
  std::vector<StoredLinear> down;
  const StoredTensor* routing_biases = nullptr;
  const StoredTensor* routing_gains = nullptr;
};

// One kernel serves all of a layer's experts, so they must have one form. This refuses what the
// tensors' headers show to differ.
absl::Status CheckExpertsAgree(const StoredExperts& stored);

// Reads several experts at a time, and leaves the routing and the activations unset. Float layers
// are quantized to `bits`, if it is given.
absl::StatusOr<ExpertWeights> ReadExperts(const StoredExperts& stored, std::optional<int> bits,
                                          const QuantizationConfig& config, TensorReader& reader);

}  // namespace weft
