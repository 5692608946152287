// From a checkpoint's linear layers to the weights that a back end loads.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/checkpoint/joining.h"
#include "runtime/checkpoint/layer_finder.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {

// Reads layers that share their input, and joins neighbours along the outputs wherever they agree
// in type, width, group size and input order. Float layers are quantized to `bits`, if it is given.
absl::StatusOr<std::vector<LinearWeights>> ReadFused(std::span<const StoredLinear> layers,
                                                     std::optional<int> bits,
                                                     const QuantizationConfig& config,
                                                     TensorReader& reader);

}  // namespace weft
