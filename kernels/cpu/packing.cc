#include "kernels/cpu/packing.h"

#include <algorithm>
#include <cstring>

#include "kernels/check.h"
#include "kernels/half.h"

namespace weft::cpu {
namespace {

size_t GroupHeaderBytes(const Panels& layout) {
  return SizeOf(layout.dtype) * layout.columns * (layout.has_zeros ? 2 : 1);
}

size_t CodeBytes(const Panels& layout, size_t rows) {
  return rows * layout.columns * layout.bits / 8;
}

// Where, among a group's codes, a column's four bytes for the rows from `row` on lie.
size_t QuadOffset(const Panels& layout, size_t row, size_t column) {
  const size_t columns = layout.columns * layout.bits / 8;
  return row * columns + column % columns * 4;
}

// Gives each of eight nibbles a byte.
uint64_t SpreadNibbles(uint64_t word) {
  word = (word | word << 16) & 0x0000FFFF0000FFFFu;
  word = (word | word << 8) & 0x00FF00FF00FF00FFu;
  return (word | word << 4) & 0x0F0F0F0F0F0F0F0Fu;
}

void PackCodes(const QuantizedMatrix& matrix, const Panels& layout, int first_row, int rows,
               std::span<const int> outputs, std::byte* codes) {
  const int lanes = layout.columns / 2;
  const size_t step_bytes = CodeBytes(layout, 4);
  const int word_rows = 32 / matrix.bits;
  const auto store = [&](int row, int column, uint32_t quad) {
    std::memcpy(codes + row * step_bytes / 4 + column * sizeof quad, &quad, sizeof quad);
  };
  for (int row = 0; row < rows; row += word_rows) {
    const uint32_t* words =
        &matrix.codes[static_cast<size_t>((first_row + row) / word_rows) * matrix.outputs];
    const auto word = [&](int column) {
      return outputs[column] == kNone ? 0 : words[outputs[column]];
    };
    for (int lane = 0; lane < lanes; ++lane) {
      if (matrix.bits == 8) {
        store(row, lane, word(lane));
        store(row, lane + lanes, word(lane + lanes));
      } else {
        const uint64_t both = SpreadNibbles(word(lane)) | SpreadNibbles(word(lane + lanes)) << 4;
        store(row, lane, static_cast<uint32_t>(both));
        store(row + 4, lane, static_cast<uint32_t>(both >> 32));
      }
    }
  }
}

template <size_t kBytes>
void PackDense(const DenseMatrix& matrix, std::span<const int> outputs, std::byte* panel) {
  for (size_t k = 0; k < matrix.inputs; ++k) {
    for (const int output : outputs) {
      if (output != kNone) {
        const size_t index = static_cast<size_t>(output) * matrix.inputs + k;
        std::memcpy(panel, &matrix.values[index * kBytes], kBytes);
      }
      panel += kBytes;
    }
  }
}

}  // namespace

int OutputAt(int panel, int column, int columns, int outputs, Activation activation) {
  if (activation != Activation::kSiluGate) {
    const int output = panel * columns + column;
    return output < outputs ? output : kNone;
  }
  const int lanes = columns / 2;
  const int gate = panel * lanes + column % lanes;
  return gate < outputs / 2 ? gate + column / lanes * (outputs / 2) : kNone;
}

Panels LayOut(const DenseMatrix& matrix, int columns) {
  const size_t column_bytes = matrix.inputs * SizeOf(matrix.dtype);
  WEFT_CHECK(matrix.values.size() == column_bytes * matrix.outputs);
  return {.panel_bytes = column_bytes * columns,
          .columns = columns,
          .depth = matrix.inputs,
          .dtype = matrix.dtype};
}

Panels LayOut(const QuantizedMatrix& matrix, int columns) {
  const size_t rows = matrix.stored_rows();
  const size_t groups = matrix.groups();
  WEFT_CHECK(matrix.bits == 4 || matrix.bits == 8);
  WEFT_CHECK(rows % kBlockInputs == 0 && matrix.group_size % kBlockInputs == 0);
  WEFT_CHECK(matrix.codes.size() == rows * matrix.bits / 32 * matrix.outputs);
  WEFT_CHECK(matrix.scales.size() == groups * matrix.outputs);
  WEFT_CHECK(matrix.zeros.size() == matrix.scales.size());

  const auto is_half = [](float scale) { return F16ToFloat(FloatToF16(scale)) == scale; };
  const auto is_middle = [&](uint8_t zero) { return zero == 1 << (matrix.bits - 1); };
  Panels layout{.columns = columns,
                .depth = matrix.stored_rows(),
                .bits = matrix.bits,
                .dtype = std::ranges::all_of(matrix.scales, is_half) ? DType::kF16 : DType::kF32,
                .group_size = matrix.group_size,
                .has_zeros = !std::ranges::all_of(matrix.zeros, is_middle)};
  layout.panel_bytes = groups * GroupHeaderBytes(layout) + CodeBytes(layout, rows);
  return layout;
}

void Pack(const DenseMatrix& matrix, const Panels& /*layout*/, std::span<const int> outputs,
          std::byte* panel) {
  (matrix.dtype == DType::kF32 ? PackDense<4> : PackDense<2>)(matrix, outputs, panel);
}

void Pack(const QuantizedMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel) {
  for (int first = 0; first < layout.depth; first += layout.group_size) {
    const size_t group = static_cast<size_t>(first / layout.group_size) * matrix.outputs;
    for (int column = 0; column < layout.columns; ++column) {
      if (outputs[column] == kNone) continue;
      const size_t index = group + outputs[column];
      StoreFloat(matrix.scales[index], panel, layout.dtype, column);
      if (layout.has_zeros) {
        StoreFloat(matrix.zeros[index], panel, layout.dtype, layout.columns + column);
      }
    }
    panel += GroupHeaderBytes(layout);
    const int rows = std::min(layout.group_size, layout.depth - first);
    PackCodes(matrix, layout, first, rows, outputs, panel);
    panel += CodeBytes(layout, rows);
  }
}

void UnpackColumn(const Panels& panels, int column, float* out) {
  const std::byte* panel = panels.data + column / panels.columns * panels.panel_bytes;
  column %= panels.columns;
  if (panels.bits == 0) {
    for (size_t k = 0; k < panels.depth; ++k) {
      out[k] = LoadFloat(panel, panels.dtype, k * panels.columns + column);
    }
    return;
  }
  const int shift = panels.bits == 4 ? 2 * column / panels.columns * 4 : 0;
  for (int first = 0; first < panels.depth; first += panels.group_size) {
    const float scale = LoadFloat(panel, panels.dtype, column);
    const float zero = panels.has_zeros ? LoadFloat(panel, panels.dtype, panels.columns + column)
                                        : 1 << (panels.bits - 1);
    panel += GroupHeaderBytes(panels);
    const int rows = std::min(panels.group_size, panels.depth - first);
    for (int row = 0; row < rows; row += 4) {
      const std::byte* quad = panel + QuadOffset(panels, row, column);
      for (int i = 0; i < 4; ++i) {
        const int code = std::to_integer<int>(quad[i]) >> shift & ((1 << panels.bits) - 1);
        *out++ = scale * (code - zero);
      }
    }
    panel += CodeBytes(panels, rows);
  }
}

}  // namespace weft::cpu
