// The kernels in this folder are written once, over vectors of WEFT_LANES floats and a struct `Isa`
// with the few operations that differ. For each instruction set, ../isa has that struct, and a file
// that is compiled with its flags and its WEFT_LANES.
//
// The linker keeps one copy of an inline function, from any file, so a copy with newer instructions
// could end up in portable code. Hence all here is static, and calls no inline function from
// elsewhere, not even std::min. A test checks the object file for that.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#define WEFT_INLINE static inline __attribute__((always_inline))
#define WEFT_INLINE_LAMBDA __attribute__((always_inline))
// For a loop over registers.
#define WEFT_UNROLL _Pragma("GCC unroll 16")

namespace weft::cpu {

static constexpr int kLanes = WEFT_LANES;
// Every tile is two vectors wide.
static constexpr int kTileColumns = 2 * kLanes;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

using EachLane = std::make_integer_sequence<int, kLanes>;
template <int... kLane>
static constexpr Ints ListLanes(std::integer_sequence<int, kLane...> /*lanes*/) {
  return Ints{kLane...};
}
static constexpr Ints kLaneIndices = ListLanes(EachLane());
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLog2E = 1.44269504f;
// Added to a float below 2^22, it leaves the nearest integer in the low bits.
inline constexpr float kRounder = 0x1.8p23f;

enum class ByteCodes {
  kUnsigned,
  kUnsignedIn16Bits,  // Each pair of products is first summed in 16 bits.
  kSigned,
};

WEFT_INLINE int Lesser(int a, int b) { return a < b ? a : b; }
WEFT_INLINE int Greater(int a, int b) { return a > b ? a : b; }

WEFT_INLINE Floats Splat(float x) { return x - Floats{}; }

template <typename Vector = Floats>
WEFT_INLINE Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

WEFT_INLINE void Store(Floats vector, float* to) { std::memcpy(to, &vector, sizeof vector); }

// A loop's tail goes through these, and so through the arithmetic of its body.
WEFT_INLINE Floats LoadSome(const float* from, int count, float rest = 0) {
  if (count >= kLanes) return Load(from);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : rest;
  return Load(lanes);
}

WEFT_INLINE void StoreSome(Floats vector, int count, float* to) {
  if (count >= kLanes) return Store(vector, to);
  float lanes[kLanes];
  Store(vector, lanes);
  for (int i = 0; i < count; ++i) to[i] = lanes[i];
}

// Calls body(first, lanes) over [0, count).
template <typename Body>
WEFT_INLINE void ForEachVector(int count, Body body) {
  int first = 0;
  for (; first + kLanes <= count; first += kLanes) body(first, kLanes);
  if (first < count) body(first, count - first);
}

// Calls body(std::integral_constant<int, rows>), for 1 <= rows <= kMost.
template <int kMost, typename Body>
WEFT_INLINE void WithRows(int rows, Body body) {
  if constexpr (kMost > 1) {
    if (rows < kMost) return WithRows<kMost - 1>(rows, body);
  }
  body(std::integral_constant<int, kMost>());
}

// Calls body(row, half) for each vector of a tile.
template <int kRows, typename Body>
WEFT_INLINE void ForEachInTile(Body body) {
  WEFT_UNROLL
  for (int i = 0; i < 2 * kRows; ++i) body(i / 2, i % 2);
}

// Stops the compiler from carrying these values in registers, which it would only have to spill.
WEFT_INLINE void KeepInMemory(const void* values) { asm volatile("" : : "r"(values) : "memory"); }

// Swaps the lanes whose indices differ by the bit kDistance.
template <int kDistance, typename Vector, int... kLane>
WEFT_INLINE Vector SwapLanes(Vector v, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(v, v, (kLane ^ kDistance)...);
}

// Every lane of the result is `merge` over all lanes, in a fixed tree.
template <int kDistance = kLanes / 2, typename Vector, typename Merge>
WEFT_INLINE Vector AcrossLanes(Vector v, Merge merge) {
  v = merge(v, SwapLanes<kDistance>(v, EachLane()));
  if constexpr (kDistance > 1) v = AcrossLanes<kDistance / 2>(v, merge);
  return v;
}

WEFT_INLINE float SumOfLanes(Floats v) {
  return AcrossLanes(v, [](Floats a, Floats b) { return a + b; })[0];
}

template <typename Isa>
WEFT_INLINE float LargestLane(Floats v) {
  return AcrossLanes(v, [](Floats a, Floats b) { return Isa::Max(a, b); })[0];
}

template <typename Isa>
static bool AreFinite(const float* values, int count) {
  constexpr int32_t kExponent = 0x7F800000;
  Ints special = {};
  ForEachVector(count, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    special |= (Ints(LoadSome(values + i, lanes)) & kExponent) == kExponent;
  });
  return Isa::LaneMask(special) == 0;
}

// 2^x within 2^-22, for x clamped to [-125, 126]. It is exactly 1 at 0, and a NaN counts as -125.
template <typename Isa>
WEFT_INLINE Floats Exp2(Floats x) {
  x = Isa::Min(Isa::Max(x, Splat(-125)), Splat(126));
  const Floats whole = x + kRounder;
  const Floats fraction = x - (whole - kRounder);
  // The Taylor series: ln(2)^n / n!, from n = 6 down.
  constexpr float kTerms[] = {1.33335581e-3f, 9.61812911e-3f, 5.55041087e-2f,
                              2.40226507e-1f, 6.93147181e-1f, 1};
  Floats power = Splat(1.54035304e-4f);
  WEFT_UNROLL
  for (const float term : kTerms) power = Isa::MulAdd(power, fraction, Splat(term));
  return Floats(Words(power) + (Words(whole) << 23));
}

// The float micro-kernel of dense layers and of attention: for k = first .. end - 1 in order,
// sums[r][half] += left[r][k] * right(k, half). It calls prefetch(k) on the way.
template <typename Isa, int kRows, typename Left, typename Right, typename Prefetch>
WEFT_INLINE void MultiplyAdd(const Left& left, int64_t first, int64_t end, Floats (&sums)[kRows][2],
                             Right right, Prefetch prefetch) {
#pragma GCC unroll 2
  for (int64_t k = first; k < end; ++k) {
    prefetch(k);
    const Floats low = right(k, 0);
    const Floats high = right(k, 1);
    WEFT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Floats x = Splat(left[r][k]);
      sums[r][0] = Isa::MulAdd(x, low, sums[r][0]);
      sums[r][1] = Isa::MulAdd(x, high, sums[r][1]);
    }
  }
}

// Cuts [0, rows) into the fewest tiles of the float micro-kernel, as even as can be, and calls
// body(first_row, std::integral_constant<int, tile's rows>).
template <typename Isa, typename Body>
WEFT_INLINE void ForEachFloatTile(int rows, Body body) {
  int first = 0;
  for (int tiles = (rows + Isa::kFloatRows - 1) / Isa::kFloatRows; tiles > 0; --tiles) {
    const int count = (rows - first) / tiles;
    WithRows<Isa::kFloatRows>(count, [&](auto tile_rows) { body(first, tile_rows); });
    first += count;
  }
}

}  // namespace weft::cpu
