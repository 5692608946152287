// Where PTX's floats differ from C++'s.
#pragma once

#include <cmath>

namespace weft::gpusim {

// Into [0, 1]; a NaN becomes 0.
template <typename T>
T Saturated(T value) {
  return value > 1 ? 1 : value > 0 ? value : 0;
}

// These two pass over a NaN, and put -0 below +0.
template <typename T>
T Smaller(T a, T b) {
  return (a < b) | std::isnan(b) | ((a == b) & (std::copysign(T{1}, a) < 0)) ? a : b;
}

template <typename T>
T Larger(T a, T b) {
  return -Smaller(-a, -b);
}

}  // namespace weft::gpusim
