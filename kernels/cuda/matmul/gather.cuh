#pragma once

#include <cstdint>

#include "kernels/weights.h"

namespace weft::cuda {

// The two inputs of `row` that two entries of a layer's input order name.
__device__ __forceinline__ uint32_t GatherPair(const uint16_t* row, int2 order) {
  const auto read = [&](int input) -> uint32_t {
    return input == QuantizedMatrix::kZeroInput ? 0 : row[input];
  };
  return read(order.x) | read(order.y) << 16;
}

}  // namespace weft::cuda
