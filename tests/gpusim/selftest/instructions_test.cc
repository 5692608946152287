// What instructions compute. These tests use only the CUDA runtime, so a GPU can confirm them.
#include "tests/gpusim/selftest/instructions.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "kernels/half.h"
#include "tests/gpusim/selftest/device_array.h"

namespace weft::gpusim {
namespace {

std::vector<int> RandomIntegers(size_t count, int bound) {
  std::mt19937 random(count);
  std::vector<int> values(count);
  for (int& value : values) value = static_cast<int>(random() % (2 * bound + 1)) - bound;
  return values;
}

// Every triple of some awkward values, then random bits, then floats in the range of a half.
std::vector<uint64_t> TwinInputs(size_t threads) {
  constexpr uint64_t kAwkward[] = {0,          1,          ~0ULL,      1ULL << 63, 0x80000000,
                                   0x7F800000, 0xFF800000, 0x3F800000, 0x477FF000, 0x33000000,
                                   0x7C008000, 0x3C013E00, 0x7BFF3C01, 0x00018001};
  std::vector<uint64_t> inputs;
  for (const uint64_t a : kAwkward) {
    for (const uint64_t b : kAwkward) {
      for (const uint64_t c : kAwkward) inputs.insert(inputs.end(), {a, b, c});
    }
  }
  // 1.5 * 1.0029 lies midway between two halves, so the smallest addend decides its rounding.
  inputs.insert(inputs.end(), {0x3E00, 0x3C03, 0x0001});
  std::mt19937_64 random(1);
  while (inputs.size() < 2 * threads) inputs.push_back(random());
  while (inputs.size() < 3 * threads) {
    inputs.push_back((random() & 0x807FFFFF) | (100 + random() % 45) << 23);
  }
  return inputs;
}

TEST(InstructionsTest, ArithmeticAgreesWithTheHost) {
  constexpr size_t kThreads = 10000;
  const std::vector<uint64_t> inputs = TwinInputs(kThreads);
  const DeviceArray<uint64_t> on_device(inputs);
  for (const Twin& twin : Twins()) {
    const DeviceArray<uint64_t> outputs(kThreads);
    EXPECT_EQ(LaunchKernel(twin.kernel, {kThreads / 100, 100}, on_device.data(), outputs.data()),
              cudaSuccess);
    const std::vector<uint64_t> results = outputs.Download();
    ASSERT_EQ(results.size(), kThreads) << twin.name;
    for (size_t i = 0; i < kThreads; ++i) {
      const uint64_t* in = &inputs[3 * i];
      const uint64_t expected = twin.on_host(in[0], in[1], in[2]);
      const uint64_t distance = std::max(results[i], expected) - std::min(results[i], expected);
      if (distance <= twin.float_ulps) continue;
      ADD_FAILURE() << twin.name << std::hex << "(" << in[0] << ", " << in[1] << ", " << in[2]
                    << ") is " << results[i] << ", not " << expected;
      break;
    }
  }
}

std::vector<int> PlainExchanges(const std::vector<int>& values, int lane) {
  uint32_t positive = 0;
  uint32_t alike = 0;
  for (int other = 0; other < 32; ++other) {
    positive |= uint32_t{values[other] > 0} << other;
    alike |= uint32_t{values[other] % 3 == values[lane] % 3} << other;
  }
  const auto half = values.begin() + (lane & 16);
  return {values[lane / 8 * 8 + 3 * lane % 8],
          values[lane % 16 < 3 ? lane : lane - 3],
          values[lane + 5 > 31 ? lane : lane + 5],
          values[lane ^ 9],
          static_cast<int>(positive & 0xFFFFu << (lane & 16)),
          lane < 16,
          lane >= 16,
          static_cast<int>(alike),
          std::accumulate(half, half + 16, 0),
          std::ranges::min(values),
          std::popcount(positive),
          0};
}

TEST(InstructionsTest, LanesExchangeValues) {
  const std::vector<int> values = RandomIntegers(32, 1000);
  const DeviceArray<int> in(values);
  const DeviceArray<int> out(size_t{32} * kExchanges);
  LaunchKernel(Exchange, {1, 32}, in.data(), out.data());
  const std::vector<int> results = out.Download();
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < kExchanges; ++i) {
      EXPECT_EQ(results.at(32 * i + lane), PlainExchanges(values, lane)[i]) << i << " " << lane;
    }
  }
}

std::vector<float> Product(DType dtype, const std::vector<float>& a, const std::vector<float>& b) {
  const auto narrowed = [&](const std::vector<float>& values) {
    std::vector<uint16_t> halves(values.size());
    for (size_t i = 0; i < values.size(); ++i) StoreFloat(values[i], halves.data(), dtype, i);
    return halves;
  };
  const DeviceArray<uint16_t> left(narrowed(a));
  const DeviceArray<uint16_t> right(narrowed(b));
  const DeviceArray<float> out(128);
  LaunchKernel(dtype == DType::kF16 ? MultiplyF16 : MultiplyBF16, {1, 32}, left.data(),
               right.data(), out.data());
  return out.Download();
}

TEST(InstructionsTest, MmaMultipliesSmallIntegersExactly) {
  const std::vector<int> a = RandomIntegers(256, 100);
  const std::vector<int> b = RandomIntegers(128, 100);
  std::vector<float> expected(128, 1);
  for (int i = 0; i < 128; ++i) {
    for (int k = 0; k < 16; ++k) expected[i] += a[i / 8 * 16 + k] * b[k * 8 + i % 8];
  }
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    EXPECT_EQ(Product(dtype, {a.begin(), a.end()}, {b.begin(), b.end()}), expected);
  }
}

TEST(InstructionsTest, MmaRoundsAlikeInEveryRowAndColumn) {
  const std::vector<int> values = RandomIntegers(32, 1000);
  std::vector<float> a(256);
  std::vector<float> b(128);
  for (int i = 0; i < 256; ++i) a[i] = values[i % 16] / (7.0f + i % 16 * 100);
  for (int i = 0; i < 128; ++i) b[i] = values[16 + i / 8] / 3.0f;
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    const std::vector<float> product = Product(dtype, a, b);
    EXPECT_EQ(product, std::vector<float>(128, product.at(0)));
  }
}

struct Factors {
  int k;
  float a;
  float b;
};

// By how much 1 plus these products exceeds 1, in units of an f32's last place there.
float Excess(DType dtype, const std::vector<Factors>& products) {
  std::vector<float> a(256);
  std::vector<float> b(128);
  for (const Factors& product : products) {
    a[product.k] = product.a;
    b[size_t{8} * product.k] = product.b;
  }
  return (Product(dtype, a, b).at(0) - 1) * 0x1p23f;
}

// Each case follows from one clause of the rule in ops/tensor_core.h.
TEST(InstructionsTest, MmaRoundsAsItsChipDoes) {
  int major = 0;
  ASSERT_EQ(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0), cudaSuccess);
  const bool hopper = major >= 9;
  const auto units = [](int k, float count) { return Factors{k, count * 0x1p-11f, 0x1p-12f}; };
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    // The sum is cut toward zero, and so is each term before it.
    EXPECT_EQ(Excess(dtype, {units(0, 1.5f)}), 1);
    EXPECT_EQ(Excess(dtype, {units(0, -0.125f)}), 0);
    // A term keeps one more bit than an f32 has, and on Hopper two.
    EXPECT_EQ(Excess(dtype, {units(0, 0.5f), units(7, 0.5f)}), 1);
    EXPECT_EQ(Excess(dtype, {units(0, 0.75f), units(7, 0.25f)}), hopper ? 1 : 0);
    EXPECT_EQ(Excess(dtype, {units(0, 0.875f), units(7, 0.125f)}), 0);
    // Only Hopper adds all 16 products at once.
    EXPECT_EQ(Excess(dtype, {units(7, 0.5f), units(8, 0.5f)}), hopper ? 1 : 0);
    // A product of 2 x 1 costs the others a bit, but one of 1.5 x 1.5 or of zero does not.
    const float least = hopper ? 0.25f : 0.5f;
    const auto beside = [&](float a, float b) {
      return Excess(dtype, {units(0, 1 - least), units(1, least), {2, a, b}, {3, -a, b}});
    };
    EXPECT_EQ(beside(2, 1), 0);
    EXPECT_EQ(beside(1.5f, 1.5f), 1);
    EXPECT_EQ(beside(0, 32768), 1);
  }
}

TEST(InstructionsTest, AShortCopyIsPaddedWithZeros) {
  const DeviceArray<uint8_t> source(std::vector<uint8_t>(16, 9));
  std::vector<uint8_t> expected(size_t{17} * 16);
  const DeviceArray<uint8_t> out(expected.size());
  LaunchKernel(CopyPadded, {1, 17}, source.data(), out.data());
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = i % 16 < i / 16 ? 9 : 0;
  EXPECT_EQ(out.Download(), expected);
}

TEST(InstructionsTest, AtomicsFoldEveryThreadsValue) {
  const std::vector<int> values = RandomIntegers(200, 1 << 29);
  std::vector<long long> expected(6);
  const DeviceArray<int> in(values);
  const DeviceArray<long long> totals(expected);
  LaunchKernel(Accumulate, {4, 50}, in.data(), totals.data());
  for (const long long value : values) {
    expected = {expected[0] + value, std::min(expected[1], value), std::max(expected[2], value),
                expected[3] | value, expected[4] ^ value,          (expected[5] + 1) % 7};
  }
  EXPECT_EQ(totals.Download(), expected);
}

TEST(CubTest, Reduces) {
  for (const int count : {1, 777, 10003}) {
    const std::vector<int> values = RandomIntegers(count, 1000);
    const DeviceArray<int> in(values);
    const DeviceArray<int> sum(std::vector{0});
    LaunchKernel(CubSum, {CeilDiv<unsigned>(count, 256), 256}, in.data(), count, sum.data());
    EXPECT_EQ(sum.Download(), std::vector{std::accumulate(values.begin(), values.end(), 0)});
  }
}

TEST(CubTest, SortsAndScansInABlock) {
  std::vector<int> values = RandomIntegers(256, 1000000);
  const DeviceArray<int> on_device(values);
  LaunchKernel(CubSortAndScan, {1, 128}, on_device.data());
  std::ranges::sort(values);
  std::partial_sum(values.begin(), values.end(), values.begin());
  EXPECT_EQ(on_device.Download(), values);
}

}  // namespace
}  // namespace weft::gpusim
