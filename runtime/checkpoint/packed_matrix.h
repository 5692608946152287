// What the quantized formats have in common, and the step from there to what kernels take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/weights.h"

namespace weft {

// The weight from input k to output n is scales[g][n] * (code[k][n] - zeros[g][n]), where
// g = group_of_input[k].
struct PackedMatrix {
  int outputs = 0;
  int bits = 0;  // 2, 3, 4 or 8.
  // [ceil(inputs * bits / 32), outputs]. A column is one stream of bits with no gaps, lowest first.
  std::vector<uint32_t> codes;
  std::vector<uint8_t> zeros;  // [groups, outputs]
  std::vector<float> scales;   // [groups, outputs]
  std::vector<uint32_t> group_of_input;
};

// Whether the groups are numbered below `groups`, and are about as even as a quantizer makes them:
// all but one could be full. That bounds what padding them can cost.
bool AreEvenGroups(std::span<const uint32_t> group_of_input, int groups);

// Sorts the inputs by group, pads the groups to what kernels take, and widens 2 and 3 bits to 4.
// No weight changes its value. The groups must be even.
absl::StatusOr<QuantizedMatrix> Arrange(PackedMatrix packed, int threads);

// Writes the transpose of the row-major `from`, whose rows hold `columns` values, to rows that are
// `to_stride` apart.
template <typename T>
void Transpose(std::span<const T> from, size_t columns, T* to, size_t to_stride) {
  const size_t rows = from.size() / columns;
  for (size_t column = 0; column < columns; ++column) {
    for (size_t row = 0; row < rows; ++row) {
      to[column * to_stride + row] = from[row * columns + column];
    }
  }
}

}  // namespace weft
