#pragma once

namespace weft {

// For float checkpoints. Auto: int8 on the CPU, none on a GPU.
enum class Quantize { kAuto, kNone, kInt8, kInt4 };

// Auto: int8 on the CPU when the body is quantized.
enum class HeadDType { kAuto, kFloat, kInt8 };

struct WeightOptions {
  Quantize quantize = Quantize::kAuto;
  HeadDType head_dtype = HeadDType::kAuto;
};

}  // namespace weft
