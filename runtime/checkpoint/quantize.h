// Quantizes float weights as they are read, a few rows at a time, by rounding to the nearest step.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/checkpoint/layer_finder.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {

constexpr int GroupSizeAtLoad(int bits) { return bits == 8 ? 128 : 32; }

// `bits` is 4 or 8. The result is symmetric and its scales are exact in f16, which is the back
// ends' fast case. It has an input order only if the inputs are not a multiple of kRowMultiple.
absl::StatusOr<QuantizedMatrix> ReadAndQuantize(const StoredLinear& layer, int bits,
                                                TensorReader& reader);

}  // namespace weft
