// How a linear layer lies in device memory.
//
// A strip is 32 columns of the matrix, and a unit is 32 rows of a strip. A strip's units are
// consecutive. Lane 4g + q of a warp owns rows 2q and 2q + 1 of every eight, in columns g, g + 8,
// g + 16 and g + 24 of a unit, and finds them in bits / 4 vectors of 16 bytes. That is how both
// mma.sync and wgmma take an operand from registers, when each step sums 16 consecutive rows.
//
// A gated layer's strip is 16 gate columns and the 16 matching up columns. A layer's experts lie
// one after the other, as further strips.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/tensor.h"

namespace weft::cuda {

inline constexpr int kStripColumns = 32;
inline constexpr int kUnitRows = 32;
// Strips and pieces are whole multiples of this many units, so that no pipeline stage has a tail.
inline constexpr int kUnitMultiple = 4;
inline constexpr int kVectorInputs = 8;
inline constexpr int kDenseBits = 16;

// What a weight's bits mean. Each has kernels of its own.
enum class Coding { kInt4, kInt8, kDense, kFp8, kFp4, kBlock4, kBlock5, kBlock6, kLevels };
inline constexpr std::array kCodings = {Coding::kInt4,   Coding::kInt8,   Coding::kDense,
                                        Coding::kFp8,    Coding::kFp4,    Coding::kBlock4,
                                        Coding::kBlock5, Coding::kBlock6, Coding::kLevels};

constexpr bool IsMinifloat(Coding coding) {
  return coding == Coding::kFp8 || coding == Coding::kFp4;
}
// block_layout.h describes these.
constexpr bool IsInBlocks(Coding coding) { return coding >= Coding::kBlock4; }
constexpr bool HasGroups(Coding coding) { return coding != Coding::kDense && !IsInBlocks(coding); }
// Every kernel takes long to compile, so the others have only some of the tiles.
constexpr bool HasAllTiles(Coding coding) { return coding <= Coding::kDense; }

constexpr int BitsOf(Coding coding) {
  constexpr int kBits[] = {4, 8, kDenseBits, 8, 4, 4, 5, 6, 4};
  return kBits[static_cast<int>(coding)];
}
constexpr std::string_view NameOf(Coding coding) {
  constexpr std::string_view kNames[] = {"4-bit",       "8-bit",       "dense",       "FP8", "FP4",
                                         "4-bit block", "5-bit block", "6-bit block", "IQ4"};
  return kNames[static_cast<int>(coding)];
}

constexpr int UnitWords(int bits) { return kStripColumns * kUnitRows * bits / 32; }
// What blocks keep for each column and each pair of units, beside their codes.
constexpr int HeaderWords(Coding coding) {
  return !IsInBlocks(coding) ? 0 : coding == Coding::kLevels ? 1 : 2;
}
constexpr int PairWords(Coding coding) {
  return 2 * UnitWords(BitsOf(coding)) + kStripColumns * HeaderWords(coding);
}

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

// A group has a word for each column of the strip.
//   Integers: its low half is the scale times a power of two that the layer shares, and its high
//     half is -zero * CodeStep(), both in the activations' type.
//   FP8: it is the scale, a positive f32.
//   FP4: it is four scales, each for a quarter of the group's 64 or 128 rows. A scale is bits 7 to
//     14 of a positive f16, and has been multiplied by a power of two that the column shares.
constexpr int WordInGroup(int column) { return column % 8 * 4 + column / 8; }

inline constexpr int kFp4GroupScales = 4;
inline constexpr int kFp4ScaleShift = 7;
// An FP4 code's bits, read as an f16, are its value times 2 to the minus this.
inline constexpr int kFp4Deficit = 14;

// An integer code's bits, read as a subnormal and multiplied by the type's largest power of two,
// give the code times this.
constexpr float CodeStep(DType dtype) { return dtype == DType::kF16 ? 0x1p-9f : 0x1p-6f; }

// The first axis of each array is the strips of all experts.
struct PackedMatrix {
  const uint32_t* words = nullptr;   // [strips][units / 2][PairWords(coding)]
  const uint32_t* scales = nullptr;  // [strips][groups][kStripColumns]; null without groups.
  // [strips][kStripColumns]. Only FP4 has these, which take the place of `factor`.
  const float* column_factors = nullptr;
  Coding coding = Coding::kDense;
  int strips = 0;  // Of one expert.
  int units = 0;
  int groups = 0;
  int group_units = 1;
  int piece_units = 0;  // The summed axis is cut at every multiple of this.
  float factor = 1;     // A power of two that turns a sum over these weights into the true one.
  int experts = 1;
  int chosen = 1;            // How many of them multiply each row.
  bool has_factors = false;  // Of blocks, as in BlockFormat.
  int zero = 0;

  constexpr int bits() const { return BitsOf(coding); }
  // `unit` is even.
  constexpr const uint32_t* WordsAt(size_t strip, int unit, Coding known_coding) const {
    return words + (strip * units + unit) * (PairWords(known_coding) / 2);
  }
  // Of the minifloats, only MXFP4 can.
  constexpr bool can_be_table() const {
    return !IsMinifloat(coding) || (coding == Coding::kFp4 && group_units == kFp4GroupScales);
  }
  constexpr int pieces() const { return CeilDiv(units, piece_units); }
};

}  // namespace weft::cuda
