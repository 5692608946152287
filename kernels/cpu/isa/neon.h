// Arm's NEON with the dot product: Neoverse N1, Graviton 2, Cortex-A76 and later.
#pragma once

#include <arm_neon.h>

#include <cstddef>

#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {
namespace {

struct Neon {
  static constexpr int kRegisters = 32;
  static constexpr ByteCodes kByteCodes = ByteCodes::kSigned;
  static constexpr int kFloatRows = 8;
  static constexpr int kIntegerRows = 6;

  WEFT_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  WEFT_INLINE Floats Floor(Floats x) { return vrndmq_f32(x); }
  // The instructions for these treat NaN otherwise.
  WEFT_INLINE Floats Min(Floats a, Floats b) { return a < b ? a : b; }
  WEFT_INLINE Floats Max(Floats a, Floats b) { return a > b ? a : b; }
  WEFT_INLINE int LaneMask(Ints mask) { return vaddvq_s32(mask & Ints{1, 2, 4, 8}); }

  WEFT_INLINE Floats LoadF16(const std::byte* from) {
    return vcvt_f32_f16(Load<float16x4_t>(from));
  }
  WEFT_INLINE Floats LoadBF16(const std::byte* from) {
    return Floats(vshll_n_u16(Load<uint16x4_t>(from), 16));
  }
  WEFT_INLINE Floats LoadInt8(const std::byte* from) {
    const int16x8_t shorts = vmovl_s8(vcreate_s8(Load<uint32_t>(from)));
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(shorts)));
  }
  WEFT_INLINE void StoreF16(Floats values, uint16_t* to) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(values)));
  }
  WEFT_INLINE void StoreInt8(const Words (&values)[8], int8_t* to) {
    WEFT_UNROLL
    for (int64_t i = 0; i < 8; i += 2) {
      const uint16x8_t shorts = vmovn_high_u32(vmovn_u32(values[i]), values[i + 1]);
      vst1_s8(to + i * kLanes, vreinterpret_s8_u8(vmovn_u16(shorts)));
    }
  }

  WEFT_INLINE Words LookUp(Words table, Words indices) {
    return Words(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(indices)));
  }

  using ShortDots = Ints;
  WEFT_INLINE Ints Widen(Ints dots) { return dots; }
  WEFT_INLINE Ints AddDots(Words codes, Words inputs, Ints dots) {
    return vdotq_s32(dots, int8x16_t(codes), int8x16_t(inputs));
  }
};

}  // namespace
}  // namespace weft::cpu
