#pragma once

#include <cstdint>
#include <functional>

namespace weft {

// What a float checkpoint is quantized to as it is loaded.
enum class Quantize { kNone, kInt8, kInt4 };

// Auto: as stored, but it may follow a body that is quantized at load (Traits::prefers_int8_head).
enum class HeadDType { kAuto, kFloat, kInt8 };

struct WeightOptions {
  Quantize quantize = Quantize::kNone;
  HeadDType head_dtype = HeadDType::kAuto;
};

// Told how many of the weights' bytes are loaded. The last call has the two equal.
using LoadProgress = std::function<void(int64_t done, int64_t total)>;

}  // namespace weft
