// The tensor cores' arithmetic at the edges of its range, against its rule in whole numbers.
// instructions_test.cc has the cases that a GPU can confirm.
#include "tests/gpusim/ops/tensor_core.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <vector>

namespace weft::gpusim {
namespace {

// Its value is significand * 2^(exponent - fraction_bits).
struct Term {
  int64_t significand;
  int exponent;
  int fraction_bits;
};

Term Decode(uint32_t bits, int exponent_bits, int fraction_bits) {
  const int field = bits >> fraction_bits & ((1 << exponent_bits) - 1);
  const int64_t size = (bits & ((1 << fraction_bits) - 1)) | (field != 0) << fraction_bits;
  return {bits >> (exponent_bits + fraction_bits) ? -size : size,
          std::max(field, 1) - (1 << (exponent_bits - 1)) + 1, fraction_bits};
}

int64_t ShiftTowardZero(int64_t value, int right) {
  return right <= 0 ? value * (int64_t{1} << -right) : value / (int64_t{1} << std::min(right, 62));
}

float AddAsTheRuleSays(std::vector<Term> terms, int kept_bits) {
  std::erase_if(terms, [](const Term& term) { return term.significand == 0; });
  int largest = -108 - kept_bits;
  for (const Term& term : terms) largest = std::max(largest, term.exponent);
  const int unit = largest - kept_bits;
  int64_t sum = 0;
  for (const Term& term : terms) {
    sum += ShiftTowardZero(term.significand, unit - (term.exponent - term.fraction_bits));
  }
  const int width = std::bit_width(static_cast<uint64_t>(std::abs(sum)));
  const int dropped = std::max({width - 24, -149 - unit, 0});
  return std::ldexp(static_cast<float>(ShiftTowardZero(sum, dropped)), unit + dropped);
}

struct Operands {
  static constexpr int kM = 8;
  static constexpr int kN = 16;
  static constexpr int kK = 16;

  Half format = Half::kF16;
  std::vector<uint16_t> a = std::vector<uint16_t>(size_t{kM} * kK);
  std::vector<uint16_t> b = std::vector<uint16_t>(size_t{kK} * kN);
  std::vector<float> c = std::vector<float>(size_t{kM} * kN);

  std::vector<float> Simulated(int chip) const {
    std::vector<float> d = c;
    MultiplyAccumulate(chip, format, kM, kN, kK, a.data(), b.data(), d.data());
    return d;
  }

  std::vector<float> ByTheRule(int chip) const {
    const int products = chip >= 90 ? 16 : 8;
    const int exponent_bits = format == Half::kF16 ? 5 : 8;
    std::vector<float> d = c;
    for (int i = 0; i < kM * kN; ++i) {
      for (int first = 0; first < kK && std::isfinite(d[i]); first += products) {
        std::vector<Term> terms = {Decode(std::bit_cast<uint32_t>(d[i]), 8, 23)};
        for (int k = first; k < first + products; ++k) {
          const Term x = Decode(a[i / kN * kK + k], exponent_bits, 15 - exponent_bits);
          const Term y = Decode(b[k * kN + i % kN], exponent_bits, 15 - exponent_bits);
          terms.push_back(
              {x.significand * y.significand, x.exponent + y.exponent, 2 * x.fraction_bits});
        }
        d[i] = AddAsTheRuleSays(terms, chip >= 90 ? 25 : 24);
      }
    }
    return d;
  }
};

// Finite numbers of about one size, which may be any from subnormal to the largest, and some zeros.
Operands RandomOperands(Half format, std::mt19937& random) {
  const int fraction_bits = format == Half::kF16 ? 10 : 7;
  const int fields = (1 << (15 - fraction_bits)) - 1;
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  const auto draw = [&](int field, int last_field, int fraction, int width) -> uint32_t {
    if (below(8) == 0) return 0;
    return uint32_t(below(2)) << (width - 1) |
           std::clamp(field + below(9) - 4, 0, last_field) << fraction | below(1 << fraction);
  };
  const int a_field = below(fields);
  const int b_field = below(fields);
  const int c_field = a_field + b_field - (fields - 1) + 127 + below(17) - 8;
  Operands operands{format};
  for (uint16_t& x : operands.a) x = draw(a_field, fields - 1, fraction_bits, 16);
  for (uint16_t& x : operands.b) x = draw(b_field, fields - 1, fraction_bits, 16);
  for (float& x : operands.c) x = std::bit_cast<float>(draw(c_field, 254, 23, 32));
  return operands;
}

TEST(TensorCoreTest, FollowsTheRuleOverTheWholeRange) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const Operands operands = RandomOperands(round % 4 == 0 ? Half::kF16 : Half::kBF16, random);
    for (const int chip : {80, 90}) {
      ASSERT_EQ(operands.Simulated(chip), operands.ByTheRule(chip)) << round << " on " << chip;
    }
  }
}

TEST(TensorCoreTest, ASumMayNeedMoreThan32Bits) {
  for (const uint16_t almost_two : {0x3FFF, 0xBFFF}) {
    Operands operands;
    std::ranges::fill(operands.a, almost_two);
    std::ranges::fill(operands.b, 0x3FFF);
    std::ranges::fill(operands.c, almost_two == 0x3FFF ? 1.9f : -1.9f);
    EXPECT_EQ(operands.Simulated(90), operands.ByTheRule(90));
  }
}

TEST(TensorCoreTest, WhatIsNotFiniteSpoilsOnlyItsOwnRowOrColumn) {
  Operands operands;
  std::ranges::fill(operands.c, 3.0f);
  operands.a[0] = 0x7C00;  // Infinity, in row 0.
  operands.b[0] = 0xBC00;  // -1, in column 0.
  operands.b[2] = 0xFFFF;  // A NaN, in column 2.
  const std::vector<float> d = operands.Simulated(90);
  EXPECT_EQ(d[0], -INFINITY);
  for (int i = 1; i < std::ssize(d); ++i) {
    const bool spoilt = i < Operands::kN || i % Operands::kN == 2;
    EXPECT_EQ(std::bit_cast<uint32_t>(d[i]), spoilt ? 0x7FFFFFFF : std::bit_cast<uint32_t>(3.0f));
  }
}

}  // namespace
}  // namespace weft::gpusim
