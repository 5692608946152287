#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tests/support/steps.h"

namespace weft {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The largest relative error of one rounding.
constexpr double Roundoff(DType dtype) {
  return dtype == DType::kF32 ? 0x1p-24 : dtype == DType::kF16 ? 0x1p-11 : 0x1p-8;
}

// `accept(row, column)` says whether that pair of values agrees.
template <typename Accept>
testing::AssertionResult Agree(const HostMatrix& actual, const HostMatrix& expected,
                               Accept accept) {
  if (actual.rows != expected.rows || actual.columns != expected.columns) {
    return testing::AssertionFailure() << "the shapes differ";
  }
  for (int i = 0; i < actual.rows; ++i) {
    for (int c = 0; c < actual.columns; ++c) {
      if (accept(i, c)) continue;
      return testing::AssertionFailure() << "row " << i << ", column " << c << " is "
                                         << actual[i][c] << ", not " << expected[i][c];
    }
  }
  return testing::AssertionSuccess();
}

// `tolerance(row, column)` is absolute. A NaN is near nothing.
template <typename Tolerance>
testing::AssertionResult Near(const HostMatrix& actual, const HostMatrix& expected,
                              Tolerance tolerance) {
  return Agree(actual, expected, [&](int i, int c) {
    return std::abs(double{actual[i][c]} - expected[i][c]) <= tolerance(i, c);
  });
}

inline testing::AssertionResult Equal(const HostMatrix& actual, const HostMatrix& expected) {
  return Near(actual, expected, [](int, int) { return 0; });
}

inline testing::AssertionResult SameBits(const HostMatrix& actual, const HostMatrix& expected) {
  return Agree(actual, expected, [&](int i, int c) {
    return std::bit_cast<uint32_t>(actual[i][c]) == std::bit_cast<uint32_t>(expected[i][c]) &&
           !std::isnan(actual[i][c]);
  });
}

inline HostMatrix RowsOf(const HostMatrix& matrix, int first, int count) {
  HostMatrix rows(count, matrix.columns);
  rows.values.assign(matrix[first].data(), matrix[first].data() + rows.values.size());
  return rows;
}

}  // namespace weft
