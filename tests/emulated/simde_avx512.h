// Included first, it lets code for AVX-512 build and run on AVX2.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <cstdint>
#include <cstring>

// SIMDe 0.7 lacks these conversions.
template <typename To, typename From, typename Result, typename Vector>
static Result ConvertLanes(Vector vector) {
  From from[16];
  To to[16];
  static_assert(sizeof from == sizeof(Vector) && sizeof to == sizeof(Result));
  std::memcpy(from, &vector, sizeof from);
  for (int lane = 0; lane < 16; ++lane) to[lane] = static_cast<To>(from[lane]);
  Result result;
  std::memcpy(&result, to, sizeof to);
  return result;
}

#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#define _mm512_cvtepi32_epi8(a) ConvertLanes<int8_t, int32_t, __m128i>(a)
#define _mm512_cvtepi32_ps(a) ConvertLanes<float, int32_t, __m512>(a)
#define _mm512_cvtepi8_epi32(a) ConvertLanes<int32_t, int8_t, __m512i>(a)
#define _mm512_cvtepu16_epi32(a) ConvertLanes<int32_t, uint16_t, __m512i>(a)
#define _mm512_cvtph_ps(a) ConvertLanes<float, _Float16, __m512>(a)
#define _mm512_cvtps_ph(a, nearest) ConvertLanes<_Float16, float, __m256i>(a)
