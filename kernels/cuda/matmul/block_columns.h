// One column of a BlockMatrix, as PackedLinear takes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/cuda/matmul/columns.h"
#include "kernels/weights.h"

namespace weft::cuda {

// Past the column's end, the codes and the scales are zeros.
class BlockColumn {
 public:
  BlockColumn(const BlockMatrix& matrix, int output);

  // Adds the column to a zeroed strip of block_layout.h.
  void PackInto(int column, uint32_t* strip) const;

 protected:
  struct Unit {
    uint16_t scale = 0;
    uint16_t offset = 0;
    uint8_t factors[2] = {};
  };

  BlockType type_;
  std::vector<uint8_t> codes_;
  std::vector<Unit> units_;  // A whole number of pairs.

 private:
  void PackCodes(size_t unit, int column, uint32_t* pair) const;
  void PackHeader(size_t first_unit, int column, uint32_t* pair) const;
};

// Q4_0 and Q8_0 are integers in groups of 32, and this is their IntegerColumn.
template <int kCodeBits>
class IntegerBlockColumn : BlockColumn {
 public:
  static constexpr int kBits = kCodeBits;

  IntegerBlockColumn(const BlockMatrix& matrix, int output, DType dtype, float boost)
      : BlockColumn(matrix, output), dtype_(dtype), boost_(boost) {}

  uint32_t Rows(size_t word) const {
    constexpr size_t kWordRows = 32 / kBits;
    uint32_t codes = 0;
    if (word * kWordRows >= codes_.size()) return 0;
    for (size_t i = 0; i < kWordRows; ++i)
      codes |= uint32_t{codes_[word * kWordRows + i]} << i * kBits;
    return codes;
  }

  uint32_t Group(size_t group) const {
    if (group >= units_.size()) return 0;
    return IntegerGroupWord(F16ToFloat(units_[group].scale) * boost_, FormatOf(type_).zero, dtype_);
  }

 private:
  DType dtype_;
  float boost_;
};

// The largest magnitude among the blocks' scales and `at_least`.
float LargestScale(const BlockMatrix& matrix, float at_least);

}  // namespace weft::cuda
