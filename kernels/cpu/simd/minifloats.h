// Decodes the floats of 8 and 4 bits. Every value comes out exact.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"
#include "kernels/minifloat.h"

namespace weft::cpu {

inline constexpr size_t kPairedBytes = sizeof(Halves);

// One half of the columns of paired bytes, each in the top of its 16 bits.
WEFT_INLINE Halves TopBytes(const std::byte* paired, int half) {
  return half == 0 ? Load<Halves>(paired) << 8 : Load<Halves>(paired);
}

// With a 0 in front of its exponent, an FP8 number is the f16 of kFp8Fraction times its value.
// Going straight to f32 would make subnormals, which some processors multiply very slowly.
WEFT_INLINE Halves Fp8ToF16(const std::byte* paired, int half) {
  using Signed = int16_t __attribute__((vector_size(sizeof(Halves))));
  return Halves(Signed(TopBytes(paired, half)) >> 1) & 0xBF80;
}

template <typename Isa>
WEFT_INLINE Floats LoadFp8(const std::byte* paired, int half) {
  const Halves values = Fp8ToF16(paired, half);
  return Isa::LoadF16(reinterpret_cast<const std::byte*>(&values));
}

// MXFP4's scale is a float's exponent field. So the lowest, 2^-127, counts as 0.
template <typename Isa>
WEFT_INLINE Floats LoadFp4Scales(Encoding encoding, const std::byte* paired, int half) {
  if (encoding == Encoding::kNvFp4) return LoadFp8<Isa>(paired, half);
  const Halves values = (TopBytes(paired, half) >> 1) & 0x7F80;
  return Isa::LoadBF16(reinterpret_cast<const std::byte*>(&values));
}

}  // namespace weft::cpu
