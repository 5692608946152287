// AVX2, with FMA and F16C.
#pragma once

#include <immintrin.h>

#include <cstddef>

#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {
namespace {

struct Avx2 {
  static constexpr int kRegisters = 16;
  static constexpr ByteCodes kByteCodes = ByteCodes::kUnsignedIn16Bits;
  static constexpr int kFloatRows = 6;
  static constexpr int kIntegerRows = 4;

  WEFT_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  WEFT_INLINE Floats Floor(Floats x) { return _mm256_floor_ps(x); }
  WEFT_INLINE Floats Min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  WEFT_INLINE Floats Max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  WEFT_INLINE int LaneMask(Ints mask) { return _mm256_movemask_ps(Floats(mask)); }

  WEFT_INLINE __m128i LoadHalves(const std::byte* from) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  }
  WEFT_INLINE Floats LoadF16(const std::byte* from) { return _mm256_cvtph_ps(LoadHalves(from)); }
  WEFT_INLINE Floats LoadBF16(const std::byte* from) {
    return Floats(Words(_mm256_cvtepu16_epi32(LoadHalves(from))) << 16);
  }
  WEFT_INLINE Floats LoadInt8(const std::byte* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
  }
  WEFT_INLINE void StoreF16(Floats values, uint16_t* to) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  WEFT_INLINE void StoreInt8(const Words (&values)[4], int8_t* to) {
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(__m256i(values[0]), __m256i(values[1])),
                           _mm256_packs_epi32(__m256i(values[2]), __m256i(values[3])));
    // Packing works within each half of a register.
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_permutevar8x32_epi32(bytes, order));
  }

  WEFT_INLINE Words LookUp(Words table, Words indices) {
    return Words(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
  }

  // Unsigned, so that it may wrap.
  using ShortDots = uint16_t __attribute__((vector_size(32)));
  WEFT_INLINE Ints Widen(ShortDots dots) {
    return Ints(_mm256_madd_epi16(__m256i(dots), _mm256_set1_epi16(1)));
  }
  // Otherwise GCC regroups a block's additions into a tree, and spills the products.
  template <typename Sums>
  WEFT_INLINE Sums InOrder(Sums sums) {
    asm("" : "+x"(sums));
    return sums;
  }
  WEFT_INLINE ShortDots AddDots(Words codes, Words inputs, ShortDots dots) {
    return InOrder(dots + ShortDots(_mm256_maddubs_epi16(__m256i(codes), __m256i(inputs))));
  }
  WEFT_INLINE Ints AddWidened(ShortDots dots, Ints sums) { return InOrder(sums + Widen(dots)); }
};

}  // namespace
}  // namespace weft::cpu
