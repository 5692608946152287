// How GGUF's blocks (kernels/blocks.h) lie in device memory, unless they are plain integers.
//
// They have layout.h's strips and lanes, but no groups. Their units come in pairs, and a pair is:
//   for each unit  [lanes][4 columns] words of low nibbles, as with 4-bit integers, and then
//                  [lanes][bits - 4] words of the codes' other bits
//   a header       [columns, in the order of WordInGroup][HeaderWords()]
//
// A header has the file's own numbers, from which the kernels make each weight in f32:
//                  with factors                                   without
//   kBlock4, 5     scale, offset; their 2 factors for each unit   scale, offset for each unit
//   kBlock6        scale, 0; its factor for each 16 rows
//   kLevels        scale, and its factor for each unit            a scale for each unit
#pragma once

#include "kernels/blocks.h"
#include "kernels/cuda/matmul/layout.h"

namespace weft::cuda {

constexpr Coding CodingOf(BlockType type) {
  if (type == BlockType::kQ4_0) return Coding::kInt4;
  if (type == BlockType::kQ8_0) return Coding::kInt8;
  if (FormatOf(type).has_table) return Coding::kLevels;
  const int bits = FormatOf(type).bits;
  return bits == 4 ? Coding::kBlock4 : bits == 5 ? Coding::kBlock5 : Coding::kBlock6;
}

// The type that a matrix of blocks was made from.
constexpr BlockType TypeOf(const PackedMatrix& matrix) {
  for (int index = 0;; ++index) {
    const auto type = static_cast<BlockType>(index);
    const BlockFormat& format = FormatOf(type);
    const bool has_numbers = format.has_factors == matrix.has_factors && format.zero == matrix.zero;
    if (CodingOf(type) == matrix.coding && has_numbers) return type;
  }
}

constexpr int HighBitsAt(Coding coding, int unit_in_pair) {
  return unit_in_pair * UnitWords(BitsOf(coding)) + UnitWords(4);
}
constexpr int HeaderAt(Coding coding) { return 2 * UnitWords(BitsOf(coding)); }

// A word of nibbles splits into two of bytes, the even nibbles and the odd ones. The other bits of
// those codes lie in the same bytes of a lane's words: this is where, counting 8 bits a word.
constexpr int HighBitsShift(Coding coding, int lane_column, int odd) {
  return (2 * lane_column + odd) * (BitsOf(coding) - 4);
}

// Where the bits above a code's nibble are, among a unit's words of them.
struct HighBitsPlace {
  int word;
  int shift;
};

constexpr HighBitsPlace PlaceOfHighBits(Coding coding, int column, int place) {
  const int lane = column % 8 * 4 + place / 8;
  const int nibble = ShiftInWord(4, place) / 4;
  const int shift = HighBitsShift(coding, column / 8, nibble % 2);
  return {lane * (BitsOf(coding) - 4) + shift / 8, nibble / 2 * 8 + shift % 8};
}

}  // namespace weft::cuda
