// The values of the 8-bit and 4-bit floats. Every one of them is exact in f16 and in bf16.
#pragma once

#include <cstdint>
#include <limits>

namespace weft {

// A sign, four bits of exponent with a bias of 7, and three of mantissa. There is no infinity.
constexpr float E4M3ToFloat(uint8_t code) {
  if ((code & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = code >> 3 & 15;
  const int steps = exponent == 0 ? code & 7 : (8 + (code & 7)) << (exponent - 1);
  return static_cast<float>(steps) * (code & 0x80 ? -0x1p-9f : 0x1p-9f);
}

// A sign, and an index into the eight magnitudes.
constexpr float E2M1ToFloat(uint8_t code) {
  constexpr float kMagnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return code & 8 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7];
}

}  // namespace weft
