#include "kernels/cpu/packing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/check.h"
#include "kernels/half.h"
#include "kernels/minifloat.h"

namespace weft::cpu {
namespace {

size_t GroupHeaderBytes(const Panels& layout) {
  if (layout.encoding == Encoding::kMxFp4 || layout.encoding == Encoding::kNvFp4) {
    return layout.columns;
  }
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

// `word_at(row, output)` gives the codes from that row on, lowest first.
template <typename WordAt>
void PackSteps(const Panels& layout, int first_row, int rows, std::span<const int> outputs,
               WordAt word_at, std::byte* codes) {
  const int lanes = layout.columns / 2;
  const size_t step_bytes = CodeBytes(layout, 4);
  const int word_rows = 32 / layout.bits;
  const auto store = [&](int row, int column, uint32_t quad) {
    std::memcpy(codes + row * step_bytes / 4 + column * sizeof quad, &quad, sizeof quad);
  };
  for (int row = 0; row < rows; row += word_rows) {
    const auto word = [&](int column) {
      return outputs[column] == kNone ? 0 : word_at(first_row + row, outputs[column]);
    };
    for (int lane = 0; lane < lanes; ++lane) {
      if (layout.bits == 8) {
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

size_t PairedOffset(const Panels& layout, int column) {
  const int lanes = layout.columns / 2;
  return column % lanes * 2 + column / lanes;
}

// Copies `inputs` inputs of the given outputs, from a matrix whose rows hold `layout.depth` values.
// It goes a cache line of each row at a time, since the rows may all fall in the same cache set.
template <size_t kBytes>
void PackValues(const void* first_input, const Panels& layout, size_t inputs,
                std::span<const int> outputs, std::byte* panel) {
  constexpr size_t kRun = 64 / kBytes;
  const size_t input_bytes = layout.columns * kBytes;
  for (size_t first = 0; first < inputs; first += kRun) {
    const size_t count = std::min(kRun, inputs - first);
    for (int column = 0; column < layout.columns; ++column) {
      if (outputs[column] == kNone) continue;
      const std::byte* from =
          static_cast<const std::byte*>(first_input) +
          (static_cast<size_t>(outputs[column]) * layout.depth + first) * kBytes;
      std::byte* to = panel + first * input_bytes +
                      (kBytes == 1 ? PairedOffset(layout, column) : column * kBytes);
#pragma GCC unroll 8
      for (size_t k = 0; k < count; ++k)
        std::memcpy(to + k * input_bytes, from + k * kBytes, kBytes);
    }
  }
}

std::byte Fp4ScaleByte(Encoding encoding, float scale) {
  if (encoding == Encoding::kMxFp4) return std::byte(std::bit_cast<uint32_t>(scale) >> 23);
  const uint16_t half = FloatToF16(scale * kFp8Fraction);
  return std::byte((half >> 8 & 0x80) | (half >> 7 & 0x7F));
}

}  // namespace

int OutputAt(int panel, int column, int columns, int outputs, bool gated) {
  if (!gated) {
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
          .encoding = Encoding::kFloats,
          .columns = columns,
          .depth = matrix.inputs,
          .dtype = matrix.dtype,
          .group_size = matrix.inputs};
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
  Panels layout{.encoding = Encoding::kIntegers,
                .columns = columns,
                .depth = matrix.stored_rows(),
                .blocks = matrix.stored_rows() / kBlockInputs,
                .bits = matrix.bits,
                .dtype = std::ranges::all_of(matrix.scales, is_half) ? DType::kF16 : DType::kF32,
                .group_size = matrix.group_size,
                .has_zeros = !std::ranges::all_of(matrix.zeros, is_middle),
                .centre = matrix.bits == 8 ? kByteCentre : 0,
                .run_inputs = kBlockInputs};
  // These lie just as blocks do, whose kernels have less to decide.
  if (layout.group_size == kBlockInputs && layout.dtype == DType::kF16 && !layout.has_zeros) {
    return LayOutBlocks(matrix.bits == 4 ? BlockType::kQ4_0 : BlockType::kQ8_0, layout.depth,
                        columns);
  }
  layout.panel_bytes = groups * GroupHeaderBytes(layout) + CodeBytes(layout, rows);
  return layout;
}

Panels LayOut(const MinifloatMatrix& matrix, int columns) {
  const size_t inputs = matrix.inputs;
  const bool is_mx = matrix.format == Minifloat::kMxFp4;
  WEFT_CHECK(matrix.group_size > 0);
  const size_t groups = matrix.groups();
  WEFT_CHECK(matrix.codes.size() == inputs * matrix.outputs * matrix.bits() / 8);
  WEFT_CHECK(matrix.scales.size() == groups * matrix.outputs);
  Panels layout{.encoding = Encoding::kFp8,
                .columns = columns,
                .depth = matrix.inputs,
                .bits = matrix.bits(),
                .dtype = DType::kF32,
                .group_size = std::min(matrix.group_size, matrix.inputs)};
  if (matrix.bits() == 4) {
    WEFT_CHECK(matrix.group_size == (is_mx ? 32 : 16) && inputs % matrix.group_size == 0);
    layout.encoding = is_mx ? Encoding::kMxFp4 : Encoding::kNvFp4;
    layout.blocks = matrix.groups();
    layout.centre = kFp4Centre;
    layout.run_inputs = matrix.group_size;
  }
  layout.panel_bytes = groups * GroupHeaderBytes(layout) + CodeBytes(layout, inputs);
  return layout;
}

void Pack(const DenseMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel) {
  (matrix.dtype == DType::kF32 ? PackValues<4> : PackValues<2>)(matrix.values.data(), layout,
                                                                layout.depth, outputs, panel);
}

void Pack(const QuantizedMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel) {
  const auto word_at = [words = matrix.codes.data(), bits = matrix.bits, stride = matrix.outputs](
                           size_t row, int output) {
    return words[row * bits / 32 * stride + output];
  };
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
    PackSteps(layout, first, rows, outputs, word_at, panel);
    panel += CodeBytes(layout, rows);
  }
}

void Pack(const MinifloatMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel) {
  const auto word_at = [codes = matrix.codes.data(), inputs = matrix.inputs](int row,
                                                                             size_t output) {
    uint32_t word;
    std::memcpy(&word, codes + (output * inputs + row) / 2, sizeof word);
    return word;
  };
  const size_t groups = matrix.groups();
  for (int group = 0; group < groups; ++group) {
    for (int column = 0; column < layout.columns; ++column) {
      if (outputs[column] == kNone) continue;
      const float scale = matrix.scales[outputs[column] * groups + group];
      if (layout.bits == 8) {
        StoreFloat(scale / kFp8Fraction, panel, DType::kF32, column);
      } else {
        panel[PairedOffset(layout, column)] = Fp4ScaleByte(layout.encoding, scale);
      }
    }
    panel += GroupHeaderBytes(layout);
    const int first = group * layout.group_size;
    const int rows = std::min(layout.group_size, layout.depth - first);
    if (layout.bits == 8) {
      PackValues<1>(&matrix.codes[first], layout, rows, outputs, panel);
    } else {
      PackSteps(layout, first, rows, outputs, word_at, panel);
    }
    panel += CodeBytes(layout, rows);
  }
}

void UnpackColumn(const Panels& panels, int column, float* out) {
  WEFT_CHECK(panels.encoding != Encoding::kFp8 && panels.encoding != Encoding::kNvFp4);
  const std::byte* panel = panels.data + column / panels.columns * panels.panel_bytes;
  column %= panels.columns;
  if (panels.encoding == Encoding::kFloats) {
    for (size_t k = 0; k < panels.depth; ++k) {
      out[k] = LoadFloat(panel, panels.dtype, k * panels.columns + column);
    }
    return;
  }
  if (panels.encoding == Encoding::kBlocks) return UnpackBlocks(panels, panel, column, out);
  const bool is_fp4 = panels.encoding == Encoding::kMxFp4;
  const int shift = panels.bits == 4 ? 2 * column / panels.columns * 4 : 0;
  for (int first = 0; first < panels.depth; first += panels.group_size) {
    const float scale =
        is_fp4 ? std::ldexp(1.0f, std::to_integer<int>(panel[PairedOffset(panels, column)]) - 127)
               : LoadFloat(panel, panels.dtype, column);
    const float zero = panels.has_zeros ? LoadFloat(panel, panels.dtype, panels.columns + column)
                                        : 1 << (panels.bits - 1);
    panel += GroupHeaderBytes(panels);
    const int rows = std::min(panels.group_size, panels.depth - first);
    for (int row = 0; row < rows; row += 4) {
      const std::byte* quad = panel + QuadOffset(panels, row, column);
      for (int i = 0; i < 4; ++i) {
        const int code = std::to_integer<int>(quad[i]) >> shift & ((1 << panels.bits) - 1);
        *out++ = scale * (is_fp4 ? E2M1ToFloat(code) : code - zero);
      }
    }
    panel += CodeBytes(panels, rows);
  }
}

}  // namespace weft::cpu
