// A register of pairs of halves is an 8 x 8 matrix in row-major order, since lane 4r + c holds row
// r's columns 2c and 2c + 1.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "tests/gpusim/exec/lanes.h"

namespace weft::gpusim {

// Three perfect shuffles of 64 elements swap the two halves of each one's index.
inline Lanes Transposed(const Lanes& matrix) {
  using HalfRow = uint16_t __attribute__((vector_size(16)));
  auto rows = std::bit_cast<std::array<HalfRow, 8>>(matrix);
#pragma GCC unroll 3
  for (int pass = 0; pass < 3; ++pass) {
    const auto old = rows;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      rows[2 * i] = __builtin_shufflevector(old[i], old[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      rows[2 * i + 1] = __builtin_shufflevector(old[i], old[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
  }
  return std::bit_cast<Lanes>(rows);
}

}  // namespace weft::gpusim
