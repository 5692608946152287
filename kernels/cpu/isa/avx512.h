// AVX-512 with VNNI: Cascade Lake, Zen 4 and later.
#pragma once

#include <immintrin.h>

#include <cstddef>

#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {
namespace {

struct Avx512 {
  static constexpr int kRegisters = 32;
  static constexpr ByteCodes kByteCodes = ByteCodes::kUnsigned;
  static constexpr int kFloatRows = 8;
  static constexpr int kIntegerRows = 6;

  WEFT_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  WEFT_INLINE Floats Floor(Floats x) { return _mm512_floor_ps(x); }
  WEFT_INLINE Floats Min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
  WEFT_INLINE Floats Max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  WEFT_INLINE int LaneMask(Ints mask) { return _mm512_movepi32_mask(__m512i(mask)); }

  WEFT_INLINE Floats LoadF16(const std::byte* from) { return _mm512_cvtph_ps(Load<__m256i>(from)); }
  WEFT_INLINE Floats LoadBF16(const std::byte* from) {
    return Floats(Words(_mm512_cvtepu16_epi32(Load<__m256i>(from))) << 16);
  }
  WEFT_INLINE Floats LoadInt8(const std::byte* from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(Load<__m128i>(from)));
  }
  WEFT_INLINE void StoreF16(Floats values, uint16_t* to) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  WEFT_INLINE void StoreInt8(const Words (&values)[2], int8_t* to) {
    auto* halves = reinterpret_cast<__m128i*>(to);
    _mm_storeu_si128(halves, _mm512_cvtepi32_epi8(__m512i(values[0])));
    _mm_storeu_si128(halves + 1, _mm512_cvtepi32_epi8(__m512i(values[1])));
  }

  WEFT_INLINE Words LookUp(Words table, Words indices) {
    return Words(_mm512_shuffle_epi8(__m512i(table), __m512i(indices)));
  }

  using ShortDots = Ints;
  WEFT_INLINE Ints Widen(Ints dots) { return dots; }
  WEFT_INLINE Ints AddDots(Words codes, Words inputs, Ints dots) {
    return Ints(_mm512_dpbusd_epi32(__m512i(dots), __m512i(codes), __m512i(inputs)));
  }
};

}  // namespace
}  // namespace weft::cpu
