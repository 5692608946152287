#include "tests/support/random.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/block_fields.h"
#include "kernels/half.h"
#include "kernels/minifloat.h"

namespace weft {

// SplitMix64.
uint64_t Random::Bits() {
  uint64_t bits = state_ += 0x9E3779B97F4A7C15u;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
  return bits ^ (bits >> 31);
}

float Random::Uniform(float low, float high) {
  return low + (high - low) * static_cast<float>(Bits() >> 40) * 0x1p-24f;
}

std::vector<float> Random::Floats(int count, float low, float high) {
  std::vector<float> values(count);
  for (float& value : values) value = Uniform(low, high);
  return values;
}

std::vector<int32_t> Random::Permutation(int count) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int i = count - 1; i > 0; --i) std::swap(order[i], order[Below(i + 1)]);
  return order;
}

reference::HostMatrix Random::Values(int rows, int columns, DType dtype, float limit) {
  reference::HostMatrix matrix(rows, columns);
  for (float& value : matrix.values) value = reference::RoundTo(dtype, Uniform(-limit, limit));
  return matrix;
}

DenseMatrix Random::Dense(int inputs, int outputs, DType dtype) {
  const size_t count = static_cast<size_t>(inputs) * outputs;
  const float limit = std::sqrt(3.0f / inputs);
  DenseMatrix matrix{inputs, outputs, dtype, std::vector<std::byte>(count * SizeOf(dtype))};
  for (size_t i = 0; i < count; ++i) {
    StoreFloat(Uniform(-limit, limit), matrix.values.data(), dtype, i);
  }
  return matrix;
}

QuantizedMatrix Random::Quantized(const QuantizedSpec& spec) {
  QuantizedMatrix matrix{spec.inputs, spec.outputs, spec.bits, spec.group_size};
  if (spec.shuffled) {
    matrix.input_order = Permutation(RoundUp(spec.inputs, QuantizedMatrix::kRowMultiple));
    for (int32_t& input : matrix.input_order) {
      if (input >= spec.inputs) input = QuantizedMatrix::kZeroInput;
    }
  }
  matrix.codes.resize(static_cast<size_t>(matrix.stored_rows()) * spec.bits / 32 * spec.outputs);
  for (uint32_t& word : matrix.codes) word = static_cast<uint32_t>(Bits());

  const int middle = 1 << (spec.bits - 1);
  const float scale = std::sqrt(3.0f / spec.inputs) / middle;
  for (int i = 0; i < matrix.groups() * spec.outputs; ++i) {
    matrix.zeros.push_back(spec.symmetric ? middle : Below(2 * middle));
    matrix.scales.push_back(reference::RoundTo(DType::kF16, scale * Uniform(0.5, 1.5)));
  }
  return matrix;
}

MinifloatMatrix Random::Minifloats(int inputs, int outputs, Minifloat format, int group_size) {
  const bool is_fp8 = format == Minifloat::kFp8;
  if (!is_fp8) group_size = format == Minifloat::kMxFp4 ? 32 : 16;
  MinifloatMatrix matrix{inputs, outputs, format, group_size};
  matrix.codes.resize(static_cast<size_t>(outputs) * inputs * matrix.bits() / 8);
  for (uint8_t& code : matrix.codes) code = is_fp8 ? Below(127) + 128 * Below(2) : Below(256);
  // The codes' root mean square is about 100 with 8 bits, and 3 with 4.
  const float usual = 1 / (std::sqrt(static_cast<float>(inputs)) * (is_fp8 ? 100.0f : 3.0f));
  matrix.scales.resize(static_cast<size_t>(outputs) * matrix.groups());
  for (float& scale : matrix.scales) {
    scale = usual * Uniform(0.4f, 1.6f);
    if (format == Minifloat::kMxFp4) scale = std::exp2(std::round(std::log2(scale)));
    if (format == Minifloat::kNvFp4)
      scale = E4M3ToFloat(Below(8) == 0 ? Below(96) : 96 + Below(31));
  }
  if (format == Minifloat::kNvFp4) matrix.output_scales = Floats(outputs, usual / 300, usual / 100);
  return matrix;
}

BlockMatrix Random::Blocks(int inputs, int outputs, BlockType type) {
  const BlockFormat& format = FormatOf(type);
  BlockMatrix matrix{inputs, outputs, type};
  matrix.blocks.resize(matrix.row_bytes() * outputs);
  for (uint8_t& byte : matrix.blocks) byte = static_cast<uint8_t>(Bits());
  const float size = std::sqrt(3.0f / inputs) / (format.has_factors ? 32 : 1);
  const float step = size / (format.has_table ? 128 : 1 << (format.bits - 1));
  for (size_t at = 0; at < matrix.blocks.size(); at += format.bytes) {
    WriteBlockHalves(type, step * Uniform(0.5, 1.5) * (Below(2) == 0 ? 1 : -1),
                     Uniform(-size, size), &matrix.blocks[at]);
  }
  return matrix;
}

RotaryTable MakeRotaryTable(RotaryStyle style, int pairs, int positions) {
  RotaryTable table{style, pairs};
  for (int position = 0; position < positions; ++position) {
    for (int i = 0; i < pairs; ++i) {
      const double angle = position * std::pow(10000.0, -static_cast<double>(i) / pairs);
      table.cos.push_back(static_cast<float>(std::cos(angle)));
      table.sin.push_back(static_cast<float>(std::sin(angle)));
    }
  }
  return table;
}

}  // namespace weft
