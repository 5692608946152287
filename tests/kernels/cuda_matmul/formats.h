// Each form of weights that takes its own way through the matmul kernels.
#pragma once

#include "kernels/weights.h"
#include "tests/support/random.h"

namespace weft::cuda {

enum class Format { kInt4, kInt8, kDense, kFp8, kMxFp4, kNvFp4, kQ4_1, kQ5_0, kQ6_K, kIQ4_NL };
inline constexpr Format kFormats[] = {Format::kInt4,  Format::kInt8,  Format::kDense, Format::kFp8,
                                      Format::kMxFp4, Format::kNvFp4, Format::kQ4_1,  Format::kQ5_0,
                                      Format::kQ6_K,  Format::kIQ4_NL};

// The fewest inputs from `wanted` on that the format can have.
inline int InputsFor(Format format, int wanted) {
  return format == Format::kQ6_K ? RoundUp(wanted, BlockFormat::kMostWeights) : wanted;
}

// A format heeds as much of `spec` as it can, but for the bits.
inline Matrix RandomMatrix(Random& random, Format format, DType dtype, QuantizedSpec spec) {
  if (format == Format::kDense) return random.Dense(spec.inputs, spec.outputs, dtype);
  if (format == Format::kInt4 || format == Format::kInt8) {
    spec.bits = format == Format::kInt4 ? 4 : 8;
    return random.Quantized(spec);
  }
  if (format >= Format::kQ4_1) {
    constexpr BlockType kTypes[] = {BlockType::kQ4_1, BlockType::kQ5_0, BlockType::kQ6_K,
                                    BlockType::kIQ4_NL};
    return random.Blocks(spec.inputs, spec.outputs,
                         kTypes[static_cast<int>(format) - static_cast<int>(Format::kQ4_1)]);
  }
  const Minifloat minifloat = format == Format::kFp8     ? Minifloat::kFp8
                              : format == Format::kMxFp4 ? Minifloat::kMxFp4
                                                         : Minifloat::kNvFp4;
  return random.Minifloats(spec.inputs, spec.outputs, minifloat, spec.group_size);
}

}  // namespace weft::cuda
