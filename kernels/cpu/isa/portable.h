// For any processor, in the compiler's own vectors.
#pragma once

#include <cmath>
#include <cstddef>

#include "kernels/cpu/simd/vector.h"
#include "kernels/half.h"

namespace weft::cpu {
namespace {

struct Portable {
  static constexpr int kRegisters = 16;
  static constexpr ByteCodes kByteCodes = ByteCodes::kUnsignedIn16Bits;
  static constexpr int kFloatRows = 3;
  static constexpr int kIntegerRows = 2;

  // Not fused: without the instruction, that would be a library call.
  WEFT_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats Floor(Floats x) {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::floor(x[lane]);
    return x;
  }
  static Floats Min(Floats a, Floats b) { return a < b ? a : b; }
  static Floats Max(Floats a, Floats b) { return a > b ? a : b; }
  static int LaneMask(Ints mask) {
    int bits = 0;
    for (int lane = 0; lane < kLanes; ++lane) bits |= (mask[lane] & 1) << lane;
    return bits;
  }

  WEFT_INLINE Words LoadHalves(const std::byte* from) {
    return __builtin_convertvector(Load<Halves>(from), Words);
  }
  // As F16ToFloat, with no branch: adding 1 to a full exponent carries.
  WEFT_INLINE Floats LoadF16(const std::byte* from) {
    const Words halves = LoadHalves(from);
    const Words magnitudes = halves & 0x7FFF;
    const Words special = -((magnitudes + 0x400) >> 15) & 0x7F800000;
    return Floats(Words(Floats(magnitudes << 13) * 0x1p112f) | special | (halves & 0x8000) << 16);
  }
  WEFT_INLINE Floats LoadBF16(const std::byte* from) { return Floats(LoadHalves(from) << 16); }
  WEFT_INLINE Floats LoadInt8(const std::byte* from) {
    using Codes = int8_t __attribute__((vector_size(kLanes)));
    return __builtin_convertvector(__builtin_convertvector(Load<Codes>(from), Ints), Floats);
  }
  static void StoreF16(Floats values, uint16_t* to) {
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = FloatToF16(values[lane]);
  }
  static void StoreInt8(const Words (&values)[8], int8_t* to) {
    for (int i = 0; i < 8 * kLanes; ++i) {
      to[i] = static_cast<int8_t>(values[i / kLanes][i % kLanes]);
    }
  }

  [[gnu::noinline]] static Words LookUp(Words table, Words indices) {
    using Bytes = uint8_t __attribute__((vector_size(sizeof(Words))));
    Bytes found = {};
    WEFT_UNROLL
    for (size_t i = 0; i < sizeof found; ++i) found[i] = Bytes(table)[Bytes(indices)[i]];
    return Words(found);
  }

  // Unsigned, so that it may wrap.
  using ShortDots = uint16_t __attribute__((vector_size(sizeof(Ints))));
  WEFT_INLINE Ints Widen(ShortDots dots) {
    return (Ints(Words(dots) << 16) >> 16) + (Ints(dots) >> 16);
  }
  WEFT_INLINE ShortDots AddDots(Words codes, Words inputs, ShortDots dots) {
    using Shorts = int16_t __attribute__((vector_size(sizeof(Ints))));
    return dots + ShortDots(codes & 0x00FF00FF) * ShortDots(Shorts(inputs << 8) >> 8) +
           ShortDots((codes >> 8) & 0x00FF00FF) * ShortDots(Shorts(inputs) >> 8);
  }
  WEFT_INLINE Ints AddWidened(ShortDots dots, Ints sums) { return sums + Widen(dots); }
};

}  // namespace
}  // namespace weft::cpu
