#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ostream>

#include "tests/kernels/library/array.h"
#include "tests/kernels/library/naive.h"

namespace weft::attn {

inline void PrintTo(const Place& place, std::ostream* out) { *out << place.name; }

class PlaceTest : public testing::TestWithParam<Place> {
 protected:
  // Sizes suit the simulator, unless $WEFT_TEST_LARGE is set.
  static int Magnification() { return std::getenv("WEFT_TEST_LARGE") != nullptr ? 4 : 1; }

  static int DrawHeadSize(Random& random) {
    constexpr int kSizes[] = {1, 8, 32, 40, 59, 64, 80, 96, 111, 128, 160, 192, 224, 256};
    return kSizes[random.Below(std::size(kSizes))];
  }

  // Rows are packed, or apart and still aligned, or unaligned.
  static int DrawGap(Random& random) { return std::max(random.Below(4) * 4 - 4, 0); }

  // From [batch][head][token] to [batch][token][head].
  static Values ByToken(const Values& lse, size_t heads, size_t tokens) {
    Values moved(lse.size());
    for (size_t i = 0; i < lse.size(); ++i) {
      moved[(i / tokens / heads * tokens + i % tokens) * heads + i / tokens % heads] = lse[i];
    }
    return moved;
  }

  // The rule is made for 16-bit types. Naive attention here sums in double, so in f32 it has next
  // to no error, and the bound is mostly this: 1e-5 of the largest value.
  static double Slack(DType dtype, const Values& exact) {
    double largest = 1;
    for (const double x : exact) largest = std::isinf(x) ? largest : std::max(largest, std::abs(x));
    return dtype == DType::kF32 ? 1e-5 * largest : 0;
  }
};

}  // namespace weft::attn

#define WEFT_TEST_IN_PLACES(suite)                                 \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(Places()), \
                           testing::PrintToStringParamName())
