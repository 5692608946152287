// Quantizes float weights as they are read, a few rows at a time, by rounding to the nearest step.
#pragma once

#include <cstddef>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/checkpoint/stored_linear.h"

namespace weft {

constexpr int GroupSizeAtLoad(int bits) { return bits == 8 ? 128 : 32; }

// Fills `to` from a layer's [outputs, inputs] values, starting `offset` bytes into them.
using FloatSource = absl::FunctionRef<absl::Status(size_t offset, std::span<std::byte> to)>;

// `bits` is 4 or 8. The result is symmetric and its scales are exact in f16, which is the back
// ends' fast case. It has an input order only if the inputs are not a multiple of kRowMultiple.
absl::StatusOr<QuantizedMatrix> ReadAndQuantize(const StoredLinear& layer, FloatSource source,
                                                int bits, int threads);

}  // namespace weft
