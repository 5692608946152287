// Both layouts are needed: a mistake in ldmatrix's rows cancels out in NT, and TN has no transpose.
#include <gtest/gtest.h>

#include <random>

#include "kernels/half.h"
#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/selftest/cutlass_gemm.h"
#include "tests/gpusim/selftest/device_array.h"

namespace weft::gpusim {
namespace {

#ifdef WEFT_HAVE_CUTLASS

// Multiples of 1/16 up to 2, so that every sum is exact in any order.
std::vector<uint16_t> RandomHalves(int rows, int columns, std::mt19937& random) {
  std::vector<uint16_t> halves(static_cast<size_t>(rows) * columns);
  for (uint16_t& half : halves) half = FloatToF16(static_cast<float>(random() % 65) / 16 - 2);
  return halves;
}

void ExpectExactProduct(bool tn, int m, int n, int k) {
  std::mt19937 random(m);
  const std::vector<uint16_t> a = RandomHalves(m, k, random);
  const std::vector<uint16_t> b = RandomHalves(k, n, random);
  std::vector<float> expected(static_cast<size_t>(m) * n);
  for (int i = 0; i < m * n; ++i) {
    const int row = i / n;
    const int column = i % n;
    for (int j = 0; j < k; ++j) {
      expected[i] += F16ToFloat(a[tn ? row * k + j : j * m + row]) *
                     F16ToFloat(b[tn ? column * k + j : j * n + column]);
    }
  }
  const DeviceArray<uint16_t> left(a);
  const DeviceArray<uint16_t> right(b);
  const DeviceArray<float> out(expected.size());
  ASSERT_TRUE((tn ? CutlassGemmTN : CutlassGemmNT)(m, n, k, left.data(), right.data(), out.data()));
  EXPECT_EQ(out.Download(), expected) << (tn ? "TN " : "NT ") << m << " x " << n << " x " << k;
}

TEST(CutlassTest, MultipliesExactlyInBothLayouts) {
  for (const bool tn : {true, false}) {
    ExpectExactProduct(tn, 8, 8, 8);
    ExpectExactProduct(tn, 136, 264, 72);
    ExpectExactProduct(tn, 128, 128, 520);
  }
  ExpectExactProduct(true, 1, 4, 8);
}

// Four blocks each read 128 rows of both operands, and CUTLASS's layouts are free of conflicts.
TEST(CutlassTest, CountsAreThoseOfItsTiling) {
  for (const bool tn : {true, false}) {
    Reset({.count = true});
    ExpectExactProduct(tn, 256, 256, 256);
    const Counts total = TakeLaunches().at(0).total;
    EXPECT_EQ(total.mmas, 16 * 32 * 16);
    EXPECT_EQ(total.sectors_read, 4 * 2 * 128 * 256 * 2 / kSectorBytes);
    EXPECT_EQ(total.sectors_written, 256 * 256 * 4 / kSectorBytes);
    EXPECT_EQ(total.bank_conflicts, 0);
  }
}

#else

TEST(CutlassTest, MultipliesExactlyInBothLayouts) {
  GTEST_SKIP() << "CUTLASS's headers were not given: configure with -DWEFT_CUTLASS_INCLUDE_DIR";
}

#endif

}  // namespace
}  // namespace weft::gpusim
