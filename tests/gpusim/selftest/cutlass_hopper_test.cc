// The simulator's reading of Hopper's PTX, against kernels that are known to work on a real H100.
#include "tests/gpusim/selftest/cutlass_hopper.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "kernels/half.h"
#include "tests/gpusim/selftest/simulator_test.h"

namespace weft::gpusim {
namespace {

class CutlassHopperTest : public SimulatorTest {
 protected:
  using Kernel = std::function<void(const HopperGemm&)>;

  CutlassHopperTest() { Reset({.chip = 90}); }

  // Whether the kernel's product is a plain loop's. No sum of these integers passes 2,048, so each
  // is exact even in f16.
  static testing::AssertionResult Multiplies(const Kernel& kernel, bool tn, int m, int n, int k) {
    std::mt19937 random(k);
    const auto draw = [&](int count) {
      std::vector<int> values(count);
      for (int& value : values) value = static_cast<int>(random() % 5) - 2;
      return values;
    };
    const std::vector<int> a = draw(m * k);
    const std::vector<int> b = draw(k * n);
    const DeviceArray<uint16_t> left(HalvesOf(a));
    const DeviceArray<uint16_t> right(HalvesOf(b));
    const DeviceArray<uint16_t> out(static_cast<size_t>(m) * n);
    kernel({tn, m, n, k, left.data(), right.data(), out.data()});

    const std::vector<uint16_t> product = out.Download();
    if (product.empty()) return testing::AssertionFailure() << "the kernel faulted";
    for (int i = 0; i < m * n; ++i) {
      const int* row = a.data() + (tn ? i % m * k : i % m);
      const int* column = b.data() + (tn ? i / m * k : i / m);
      int sum = 0;
      for (int64_t j = 0; j < k; ++j) sum += tn ? row[j] * column[j] : row[j * m] * column[j * n];
      if (F16ToFloat(product[i]) != static_cast<float>(sum)) {
        return testing::AssertionFailure() << "row " << i % m << ", column " << i / m << " is "
                                           << F16ToFloat(product[i]) << " and not " << sum;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  static std::vector<uint16_t> HalvesOf(const std::vector<int>& values) {
    std::vector<uint16_t> halves;
    halves.reserve(values.size());
    for (const int value : values) halves.push_back(FloatToF16(static_cast<float>(value)));
    return halves;
  }
};

// It has neither a barrier nor a proxy fence between its copies and the wgmmas that read them.
TEST_F(CutlassHopperTest, TheWgmmaTutorialRacesButMultipliesExactly) {
  // A tutorial ends its program on a fault.
  EXPECT_DEATH(Multiplies(RunWgmmaTutorial, true, 128, 128, 320), "no (barrier|fence.proxy.async)");
  for (const bool tn : {true, false}) {
    Reset({.chip = 90, .allow_shared_races = true});
    EXPECT_TRUE(Multiplies(RunWgmmaTutorial, tn, 128, 256, 320)) << "tn " << tn;
  }
}

TEST_F(CutlassHopperTest, TheTmaTutorialMultipliesExactly) {
  for (const bool tn : {true, false}) {
    EXPECT_TRUE(Multiplies(RunTmaTutorial, tn, 256, 128, 320)) << "tn " << tn;
  }
}

// The second shape has partial tiles on every side, which tensor maps fill and clip.
TEST_F(CutlassHopperTest, TheWarpSpecializedGemmMultipliesExactly) {
  const auto kernel = [](const HopperGemm& gemm) { EXPECT_TRUE(RunWarpSpecializedGemm(gemm)); };
  for (uint64_t seed = 1; seed <= 2; ++seed) {
    Reset({.chip = 90, .seed = seed});
    EXPECT_TRUE(Multiplies(kernel, true, 256, 128, 320));
    EXPECT_TRUE(Multiplies(kernel, true, 200, 264, 136));
  }
}

}  // namespace
}  // namespace weft::gpusim
