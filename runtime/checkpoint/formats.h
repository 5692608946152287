// GPTQ, AWQ and compressed-tensors, each read into the one in-memory form.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/checkpoint/layer_finder.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {

absl::StatusOr<QuantizedMatrix> ReadQuantizedMatrix(const StoredLinear& layer,
                                                    const QuantizationConfig& config,
                                                    TensorReader& reader);

}  // namespace weft
