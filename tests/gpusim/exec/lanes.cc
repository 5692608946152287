#include "tests/gpusim/exec/lanes.h"

#include <cmath>
#include <cstring>

#include "kernels/half.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace weft::gpusim {
namespace {

// The one NaN that a GPU's arithmetic gives, in either format.
constexpr uint32_t kHalfNan = 0x7FFF;

void WidenF16(const Lanes& pairs, Widened& floats) {
#ifdef __AVX2__
  const auto* halves = reinterpret_cast<const __m128i*>(pairs.word);
  for (size_t i = 0; i < 8; ++i) _mm256_store_ps(floats.value + 8 * i, _mm256_cvtph_ps(halves[i]));
#else
  for (int i = 0; i < 2 * kLanes; ++i) {
    floats.value[i] = F16ToFloat(pairs.word[i / 2] >> (i % 2 * 16));
  }
#endif
}

void NarrowF16(const Widened& floats, uint16_t* halves) {
#ifdef __AVX2__
  for (size_t i = 0; i < 8; ++i) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(halves) + i,
                     _mm256_cvtps_ph(_mm256_load_ps(floats.value + 8 * i), 0));
  }
#else
  for (int i = 0; i < 2 * kLanes; ++i) halves[i] = FloatToF16(floats.value[i]);
#endif
  for (int i = 0; i < 2 * kLanes; ++i) {
    halves[i] = (halves[i] & 0x7FFF) > 0x7C00 ? kHalfNan : halves[i];
  }
}

}  // namespace

void AssignSome(Lanes& to, const Lanes& from, Mask mask) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t taken = -(mask >> lane & 1);
    to.word[lane] = (from.word[lane] & taken) | (to.word[lane] & ~taken);
  }
}

Mask TrueLanes(const Lanes& predicate) {
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= (predicate.word[lane] & 1) << lane;
  return mask;
}

void Widen(Half format, const Lanes& pairs, Widened& floats) {
  if (format == Half::kF16) return WidenF16(pairs, floats);
  uint16_t halves[2 * kLanes];
  std::memcpy(halves, pairs.word, sizeof halves);
  for (int i = 0; i < 2 * kLanes; ++i) floats.value[i] = BF16ToFloat(halves[i]);
}

void Narrow(Half format, const Widened& floats, Lanes& pairs) {
  uint16_t halves[2 * kLanes];
  if (format == Half::kF16) {
    NarrowF16(floats, halves);
  } else {
    for (int i = 0; i < 2 * kLanes; ++i) {
      const float value = floats.value[i];
      halves[i] = std::isnan(value) ? kHalfNan : FloatToBF16(value);
    }
  }
  std::memcpy(pairs.word, halves, sizeof halves);
}

}  // namespace weft::gpusim
