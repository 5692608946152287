#include "tests/gpusim/ops/tensor_core.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/check.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace weft::gpusim {
namespace tensor_core {
namespace {

// Eight neighbouring columns.
using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Shorts = int16_t __attribute__((vector_size(32)));

constexpr int kMostRows = 64;
constexpr int kMostColumns = 256;
constexpr int kMostDepth = 16;

// Exponents that no number has. Zero's loses against any other, and added to it kNotFinite wins.
constexpr int kOfZero = -1000;
constexpr int kNotFinite = 3000;

template <typename Vector>
Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename Vector>
Vector Larger(Vector x, Vector y) {
  return x > y ? x : y;
}

bool Any(Ints conditions) {
#ifdef __AVX2__
  return _mm256_movemask_ps(reinterpret_cast<__m256>(conditions)) != 0;
#else
  return std::bit_cast<std::array<uint64_t, 4> >(conditions) != std::array<uint64_t, 4>{};
#endif
}

// Subnormal numbers have the `least` exponent of their format.
Ints ExponentsOf(Floats values, int least) {
  const Ints exponents = Larger((std::bit_cast<Ints>(values) >> 23 & 0xFF) - 127, Ints{} + least);
  return values == 0 ? kOfZero : exponents == 128 ? kNotFinite : exponents;
}

Floats PowersOfTwo(Ints exponents) { return std::bit_cast<Floats>((exponents + 127) << 23); }

// An operand, row-major. Exponents are held in pairs along k, so that one addition makes two.
template <int kMostElements>
struct Factors {
  void Widen(Half format, const uint16_t* halves, size_t count) {
    for (size_t i = 0; i < count; i += size_t{2} * kLanes) {
      gpusim::Widen(format, Load<Lanes>(halves + i), widened[i / (size_t{2} * kLanes)]);
    }
  }
  const float* values(size_t index) const {
    return reinterpret_cast<const float*>(widened) + index;
  }

  Widened widened[kMostElements / (2 * kLanes)];
  alignas(32) int32_t exponent_pairs[kMostElements / 2];
};

// One element of one round, for any numbers at all. `exponent` is the largest of its terms'.
float PlainRound(const float* a, const float* b, size_t b_stride, size_t products, float c,
                 int exponent, int fraction_bits) {
  double sum = c;
  for (size_t k = 0; k < products; ++k) sum += double{a[k]} * b[k * b_stride];
  if (std::isnan(sum)) return std::bit_cast<float>(0x7FFFFFFF);
  if (std::isinf(sum)) return sum;

  const int lowest_exponent = -108 - fraction_bits;
  const double unit = std::ldexp(1.0, std::max(exponent, lowest_exponent) - fraction_bits);
  sum = 0.0 + std::trunc(c / unit);
  for (size_t k = 0; k < products; ++k) sum += std::trunc(double{a[k]} * b[k * b_stride] / unit);
  sum *= unit;
  if (std::abs(sum) >= 0x1p128) return sum * std::numeric_limits<double>::infinity();
  const auto nearest = static_cast<float>(sum);
  return std::abs(nearest) > std::abs(sum) ? std::nextafter(nearest, 0.0f) : nearest;
}

// The same for eight elements, in f32 and int32. It leaves to PlainRound what those cannot hold.
template <int kProducts>
Floats Round(const float* a, const int32_t* a_exponents, const float* b, const int32_t* b_exponents,
             size_t b_stride, Floats c, int fraction_bits) {
  Shorts largest_pair = Shorts{} + std::numeric_limits<int16_t>::min();
#pragma GCC unroll 8
  for (size_t pair = 0; pair < kProducts / 2; ++pair) {
    largest_pair = Larger(largest_pair, std::bit_cast<Shorts>(Ints{} + a_exponents[pair]) +
                                            Load<Shorts>(b_exponents + pair * b_stride));
  }
  const auto both = std::bit_cast<Ints>(largest_pair);
  const Ints largest = Larger(Larger(both >> 16, both << 16 >> 16), ExponentsOf(c, -126));

  constexpr int kSafe = 100;  // Within this exponent, no product that counts leaves f32's range.
  const Ints exponent = Larger(largest, Ints{} - kSafe);
  const Floats scale = PowersOfTwo(fraction_bits - exponent);
  Ints sum = __builtin_convertvector(c * scale, Ints);
#pragma GCC unroll 16
  for (size_t k = 0; k < kProducts; ++k) {
    sum += __builtin_convertvector(a[k] * Load<Floats>(b + k * b_stride) * scale, Ints);
  }
  // With its 25th bit cleared, a number's nearest f32 is the one toward zero.
  const Ints size = sum < 0 ? -sum : sum;
  const Ints cut = size & ~(size >> 24);
  Floats d =
      __builtin_convertvector(sum < 0 ? -cut : cut, Floats) * PowersOfTwo(exponent - fraction_bits);

  // A sum stays below 2^31 + 2^26, so one that has wrapped around is still this large.
  const Ints may_have_wrapped = size >> 29 == 3 || size < 0;
  const Ints unsafe = largest > kSafe || (largest < -kSafe && largest > kOfZero / 2);
  if (Any(may_have_wrapped | unsafe)) [[unlikely]] {
    for (size_t i = 0; i < 8; ++i) {
      d[i] = PlainRound(a, b + i, b_stride, kProducts, c[i], largest[i], fraction_bits);
    }
  }
  return d;
}

template <int kProducts>
void Multiply(int fraction_bits, Half format, size_t m, size_t n, size_t k,
              const uint16_t* a_halves, const uint16_t* b_halves, float* d) {
  Factors<kMostRows * kMostDepth> a;
  Factors<kMostDepth * kMostColumns> b;
  a.Widen(format, a_halves, m * k);
  b.Widen(format, b_halves, k * n);
  const int least = format == Half::kF16 ? -14 : -126;
  const auto store_pairs = [&](int32_t* to, Floats even, Floats odd) {
    const Ints pairs = (ExponentsOf(even, least) & 0xFFFF) | ExponentsOf(odd, least) << 16;
    std::memcpy(to, &pairs, sizeof pairs);
  };
  for (size_t i = 0; i < m * k; i += 16) {
    const auto x = Load<Floats>(a.values(i));
    const auto y = Load<Floats>(a.values(i + 8));
    store_pairs(a.exponent_pairs + i / 2, __builtin_shufflevector(x, y, 0, 2, 4, 6, 8, 10, 12, 14),
                __builtin_shufflevector(x, y, 1, 3, 5, 7, 9, 11, 13, 15));
  }
  for (size_t row = 0; row < k; row += 2) {
    for (size_t column = 0; column < n; column += 8) {
      store_pairs(b.exponent_pairs + row / 2 * n + column, Load<Floats>(b.values(row * n + column)),
                  Load<Floats>(b.values((row + 1) * n + column)));
    }
  }

  for (size_t first = 0; first < k; first += kProducts) {
    for (size_t column = 0; column < n; column += 8) {
      for (size_t row = 0; row < m; ++row) {
        float* sums = d + row * n + column;
        const Floats result = Round<kProducts>(
            a.values(row * k + first), a.exponent_pairs + (row * k + first) / 2,
            b.values(first * n + column), b.exponent_pairs + first / 2 * n + column, n,
            Load<Floats>(sums), fraction_bits);
        std::memcpy(sums, &result, sizeof result);
      }
    }
  }
}

}  // namespace
}  // namespace tensor_core

void MultiplyAccumulate(int chip, Half format, int m, int n, int k, const uint16_t* a,
                        const uint16_t* b, float* d) {
  WEFT_CHECK(m <= tensor_core::kMostRows && n <= tensor_core::kMostColumns &&
             k <= tensor_core::kMostDepth);
  const int fraction_bits = chip >= 90 ? 25 : 24;
  if (chip >= 90 && k == 16)
    return tensor_core::Multiply<16>(fraction_bits, format, m, n, k, a, b, d);
  tensor_core::Multiply<8>(fraction_bits, format, m, n, k, a, b, d);
}

}  // namespace weft::gpusim
