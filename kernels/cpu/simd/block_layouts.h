// Where simd/blocks.h finds codes, scales and offsets, in each layout of kernels/cpu/kernels.h that
// has a scale for every 32 inputs or fewer. A layout has:
//
//   Codes                     as in simd/dots.h
//   kInputs, kRuns            the inputs of a block, and how many scales it has for a column
//   kBlocks, kHeaderBytes     a group is a header and so many blocks of codes
//   Scales, Offsets           for half of the columns, as exact floats. Only if kHasOffsets are
//                             there any of the second.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/dots.h"
#include "kernels/cpu/simd/minifloats.h"

namespace weft::cpu {

// Nibbles that stand for Levels::At(nibble), which is within +-Levels::kCentre.
template <typename Levels>
struct TableCodes {
  static constexpr int kBits = 4;
  static constexpr int kCentre = Levels::kCentre;

  static consteval uint32_t Four(int first) {
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i)
      word |= static_cast<uint32_t>(Levels::At(first + i) + kCentre) << 8 * i;
    return word;
  }
  template <int... kLane>
  static consteval Words Table(std::integer_sequence<int, kLane...> /*lanes*/) {
    return Words{Four(kLane % 4 * 4)...};
  }

  template <typename Isa, int kIndex>
  WEFT_INLINE Words Read(const std::byte* block) {
    constexpr Words kTable = Table(EachLane());
    return Isa::LookUp(kTable, LoadCodes<kBits, kIndex>(block));
  }
};

struct Iq4Levels {
  static constexpr int kCentre = kByteCentre;
  static consteval int At(int nibble) { return kIq4Levels[nibble]; }
};

// Twice an FP4 value is an integer. The inputs' scales are halved to make up for it.
struct Fp4Levels {
  static constexpr int kCentre = kFp4Centre;
  static consteval int At(int nibble) { return static_cast<int>(2 * E2M1ToFloat(nibble)); }
};

template <typename Isa, BlockType kType>
struct GgufLayout {
  static constexpr BlockFormat kFormat = FormatOf(kType);
  static constexpr int kCentre = kBlockCentres[static_cast<int>(kType)];
  using Codes = std::conditional_t<kFormat.has_table, TableCodes<Iq4Levels>,
                                   PlainCodes<kFormat.bits, kCentre>>;
  static constexpr int kInputs = kBlockInputs;
  static constexpr int kRuns = kBlockInputs / kFormat.run;
  static constexpr int kBlocks = kFormat.weights / kBlockInputs;
  static constexpr bool kHasOffsets = kFormat.has_offsets;
  static constexpr size_t kFactorsAt = (kHasOffsets ? 4 : 2) * sizeof(Halves);
  static constexpr size_t kHeaderBytes =
      kFactorsAt + (kFormat.has_factors ? kBlocks * (kRuns + kHasOffsets) * kTileColumns : 0);

  // The f16 values of row `kind` of the header, times row `row` of its factors.
  WEFT_INLINE Floats Factored(const std::byte* header, size_t kind, size_t row, size_t half) {
    const Floats values = Isa::LoadF16(header + (2 * kind + half) * sizeof(Halves));
    if constexpr (!kFormat.has_factors) return values;
    return values * Isa::LoadInt8(header + kFactorsAt + (2 * row + half) * kLanes);
  }
  WEFT_INLINE Floats Scales(const std::byte* header, size_t run, size_t half) {
    return Factored(header, 0, run, half);
  }
  // They also put back what centring took off the codes.
  WEFT_INLINE Floats Offsets(const std::byte* header, size_t block, size_t half, Floats scales) {
    const Floats offsets = Factored(header, 1, kBlocks + block, half);
    return kCentre == 0 ? offsets : Isa::MulAdd(scales, Splat(kCentre), offsets);
  }
};

template <typename Isa, Encoding kEncoding>
struct Fp4Layout {
  using Codes = TableCodes<Fp4Levels>;
  static constexpr int kInputs = kEncoding == Encoding::kMxFp4 ? 32 : 16;
  static constexpr int kRuns = 1;
  static constexpr int kBlocks = 1;
  static constexpr bool kHasOffsets = false;
  static constexpr size_t kHeaderBytes = kPairedBytes;

  WEFT_INLINE Floats Scales(const std::byte* header, size_t /*run*/, int half) {
    return LoadFp4Scales<Isa>(kEncoding, header, half);
  }
};

// What any of those is unpacked to: each block has its scales and offsets in f32, and then a byte
// for each code. Only 0, kByteCentre and any other centre need different code.
template <typename Isa, int kCentre, int kBlockInputCount, int kRunCount, bool kWithOffsets>
struct UnpackedLayout {
  using Codes = PlainCodes<8, kCentre>;
  static constexpr int kInputs = kBlockInputCount;
  static constexpr int kRuns = kRunCount;
  static constexpr int kBlocks = 1;
  static constexpr bool kHasOffsets = kWithOffsets;
  static constexpr size_t kHeaderBytes = sizeof(Floats) * 2 * (kRuns + kHasOffsets);

  WEFT_INLINE Floats Scales(const std::byte* header, size_t run, size_t half) {
    return Load(header + (2 * run + half) * sizeof(Floats));
  }
  WEFT_INLINE Floats Offsets(const std::byte* header, size_t /*block*/, size_t half,
                             Floats /*scales*/) {
    return Scales(header, kRuns, half);
  }
};

}  // namespace weft::cpu
