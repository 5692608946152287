// How a linear layer lies in device memory.
//
// A strip is 32 columns of the matrix, and a unit is 32 rows of a strip. A strip's units are
// consecutive. Lane 4g + q of a warp owns rows 2q and 2q + 1 of every eight, in columns g, g + 8,
// g + 16 and g + 24 of a unit, and finds them in bits / 4 vectors of 16 bytes. That is how both
// mma.sync and wgmma take an operand from registers, when each step sums 16 consecutive rows.
//
// A gated layer's strip is 16 gate columns and the 16 matching up columns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor.h"

namespace weft::cuda {

inline constexpr int kStripColumns = 32;
inline constexpr int kUnitRows = 32;
// Strips and pieces are whole multiples of this many units, so that no pipeline stage has a tail.
inline constexpr int kUnitMultiple = 4;
inline constexpr int kVectorInputs = 8;
inline constexpr int kDenseBits = 16;

constexpr int UnitWords(int bits) { return kStripColumns * kUnitRows * bits / 32; }

// A column of a unit is stored with each lane's eight rows together. This is a row's place in that
// order, and also the row at a place.
constexpr int PlaceOfRow(int row) { return row / 2 % 4 * 8 + row / 8 * 2 + row % 2; }

// Where in a unit a column's `word` is, counting that column's words from its first place.
// A dense vector is then the four registers of one mma operand.
constexpr int WordInUnit(int bits, int column, int word) {
  const int lane_words = bits / 4;
  const int lane = column % 8 * 4 + word / lane_words;
  const int in_lane = (column / 16 * lane_words + word % lane_words) * 2 + column / 8 % 2;
  return (in_lane / 4 * 32 + lane) * 4 + in_lane % 4;
}

// Even rows fill a word's low half and odd rows its high half, so that one mask takes out a pair.
constexpr int ShiftInWord(int bits, int place) {
  return place % 2 * 16 + place % (32 / bits) / 2 * bits;
}

// A group has a word for each column of the strip. Its low half is the scale times a power of two
// that the layer shares, and its high half is -zero * CodeStep(), both in the activations' type.
constexpr int WordInGroup(int column) { return column % 8 * 4 + column / 8; }

// A code's bits, read as a subnormal and multiplied by the type's largest power of two, give the
// code times this.
constexpr float CodeStep(DType dtype) { return dtype == DType::kF16 ? 0x1p-9f : 0x1p-6f; }

struct PackedMatrix {
  const uint32_t* words = nullptr;   // [strips][units][UnitWords(bits)]
  const uint32_t* scales = nullptr;  // [strips][groups][kStripColumns]; null if dense.
  int bits = 0;
  int strips = 0;
  int units = 0;
  int groups = 0;
  int group_units = 1;
  int piece_units = 0;  // The summed axis is cut at every multiple of this.
  float factor = 1;     // A power of two that turns a sum over these weights into the true one.

  constexpr int pieces() const { return CeilDiv(units, piece_units); }
};

}  // namespace weft::cuda
