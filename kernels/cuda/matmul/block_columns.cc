#include "kernels/cuda/matmul/block_columns.h"

#include <algorithm>
#include <cmath>

#include "kernels/block_fields.h"
#include "kernels/cuda/matmul/block_layout.h"

namespace weft::cuda {

BlockColumn::BlockColumn(const BlockMatrix& matrix, int output)
    : type_(matrix.type),
      codes_(RoundUp(matrix.inputs, 2 * kUnitRows)),
      units_(codes_.size() / kUnitRows) {
  const BlockFormat& format = FormatOf(type_);
  const uint8_t* block = &matrix.blocks[output * matrix.row_bytes()];
  BlockFields fields;
  for (int first = 0; first < matrix.inputs; first += format.weights, block += format.bytes) {
    ReadBlock(type_, block, fields);
    std::copy_n(fields.codes, format.weights, &codes_[first]);
    for (int row = 0; row < format.weights; row += kUnitRows) {
      const int8_t* factors = &fields.scale_factors[row / format.run];
      const int8_t second =
          format.run < kUnitRows ? factors[1] : fields.offset_factors[row / kUnitRows];
      units_[(first + row) / kUnitRows] = {
          fields.scale,
          fields.offset,
          {static_cast<uint8_t>(factors[0]), static_cast<uint8_t>(second)}};
    }
  }
}

void BlockColumn::PackInto(int column, uint32_t* strip) const {
  for (size_t unit = 0; unit < units_.size(); unit += 2, strip += PairWords(CodingOf(type_))) {
    PackCodes(unit, column, strip);
    PackCodes(unit + 1, column, strip);
    PackHeader(unit, column, strip);
  }
}

void BlockColumn::PackCodes(size_t unit, int column, uint32_t* pair) const {
  const Coding coding = CodingOf(type_);
  const uint8_t* codes = &codes_[unit * kUnitRows];
  uint32_t* nibbles = pair + unit % 2 * UnitWords(BitsOf(coding));
  for (int word = 0; word < kUnitRows / 8; ++word) {
    uint32_t low = 0;
    uint32_t high = 0;
#pragma GCC unroll 8
    for (int place = 0; place < 8; ++place) {
      const uint32_t code = codes[PlaceOfRow(8 * word + place)];
      low |= (code & 15) << ShiftInWord(4, place);
      high |= code >> 4 << PlaceOfHighBits(coding, column, place).shift;
    }
    nibbles[WordInUnit(4, column, word)] = low;
    if (BitsOf(coding) == 4) continue;
    nibbles[UnitWords(4) + PlaceOfHighBits(coding, column, 8 * word).word] |= high;
  }
}

void BlockColumn::PackHeader(size_t first_unit, int column, uint32_t* pair) const {
  const Coding coding = CodingOf(type_);
  const bool has_factors = FormatOf(type_).has_factors;
  const Unit& a = units_[first_unit];
  const Unit& b = units_[first_unit + 1];
  const auto word = [](uint32_t low, uint32_t high) { return low | high << 16; };
  const auto half = [](uint32_t low, uint32_t high) { return low | high << 8; };
  uint32_t* header = &pair[HeaderAt(coding) + WordInGroup(column) * HeaderWords(coding)];
  if (coding == Coding::kLevels) {
    header[0] = word(a.scale, has_factors ? half(a.factors[0], b.factors[0]) : b.scale);
    return;
  }
  header[0] = word(a.scale, a.offset);
  header[1] = has_factors ? word(half(a.factors[0], a.factors[1]), half(b.factors[0], b.factors[1]))
                          : word(b.scale, b.offset);
}

float LargestScale(const BlockMatrix& matrix, float at_least) {
  BlockFields fields;
  for (size_t at = 0; at < matrix.blocks.size(); at += FormatOf(matrix.type).bytes) {
    ReadBlockHalves(matrix.type, &matrix.blocks[at], fields);
    at_least = std::max(at_least, std::abs(F16ToFloat(fields.scale)));
  }
  return at_least;
}

}  // namespace weft::cuda
