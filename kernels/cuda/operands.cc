#include "kernels/cuda/operands.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>

#include "kernels/block_fields.h"
#include "kernels/cuda/buffer.h"
#include "kernels/cuda/matmul/block_layout.h"

namespace weft::cuda {

using reference::HostMatrix;

std::vector<float> Operands::Floats(size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(Below(256)) / 128 - 1;
  return values;
}

HostMatrix Operands::Values(int rows, int columns) {
  HostMatrix matrix(rows, columns);
  matrix.values = Floats(matrix.values.size());
  return matrix;
}

int Operands::InputsFor(const PackedLinear& like, int wanted) {
  return like.matrix().has_factors ? RoundUp(wanted, BlockFormat::kMostWeights) : wanted;
}

LinearWeights Operands::LayerLike(const PackedLinear& like, int inputs, int outputs) {
  LinearWeights weights{
      .bias = Floats(like.has_bias() ? outputs : 0), .activation = like.activation(), .cap = 4};
  const Coding coding = like.matrix().coding;
  if (coding == Coding::kDense) {
    weights.matrix = Dense(inputs, outputs);
  } else if (IsInBlocks(coding)) {
    weights.matrix = Blocks(TypeOf(like.matrix()), inputs, outputs);
  } else if (IsMinifloat(coding)) {
    weights.matrix = Minifloats(like.matrix(), inputs, outputs);
  } else {
    weights.matrix = Quantized(like, inputs, outputs);
  }
  return weights;
}

ExpertWeights Operands::ExpertsLike(const PackedExperts& like, int inputs) {
  constexpr int kExperts = 4;
  constexpr int kOutputs = 32;
  const int width = InputsFor(like.down(), 32);
  const RoutingView& routing = like.routing();
  ExpertWeights weights{{.score = routing.score,
                         .chosen = 2,
                         .renormalizes = routing.renormalizes,
                         .groups = std::min(routing.groups, 2),
                         .biases = Floats(routing.biases != nullptr ? kExperts : 0),
                         .gains = Floats(kExperts)}};
  for (int expert = 0; expert < kExperts; ++expert) {
    weights.up.push_back(LayerLike(like.up(), inputs, 2 * width));
    weights.down.push_back(LayerLike(like.down(), width, kOutputs));
  }
  return weights;
}

RotaryTable Operands::Rotary(const attention::RotaryView& like, int positions) {
  RotaryTable table{like.halves ? RotaryStyle::kHalves : RotaryStyle::kInterleaved, like.pairs};
  for (const float angle : Floats(static_cast<size_t>(positions) * like.pairs)) {
    table.cos.push_back(std::cos(3 * angle));
    table.sin.push_back(std::sin(3 * angle));
  }
  if (like.query_gains != nullptr) table.query_gains = Floats(positions);
  return table;
}

DenseMatrix Operands::Dense(int inputs, int outputs) {
  const std::vector<float> values = Floats(static_cast<size_t>(inputs) * outputs);
  const auto bytes = std::as_bytes(std::span(values));
  return {inputs, outputs, DType::kF32, {bytes.begin(), bytes.end()}};
}

QuantizedMatrix Operands::Quantized(const PackedLinear& like, int inputs, int outputs) {
  const int bits = like.matrix().bits();
  QuantizedMatrix matrix{inputs, outputs, bits, like.matrix().group_units * kUnitRows};
  matrix.codes.resize(static_cast<size_t>(inputs) * bits / 32 * outputs);
  std::ranges::generate(matrix.codes, std::ref(engine_));
  for (int i = 0; i < matrix.groups() * outputs; ++i) {
    matrix.zeros.push_back(Below(1 << bits));
    matrix.scales.push_back(std::ldexp(static_cast<float>(4 + Below(4)), -3 - bits));
  }
  if (like.ordered_rows() > 0) {
    matrix.input_order.resize(inputs);
    std::iota(matrix.input_order.rbegin(), matrix.input_order.rend(), 0);
  }
  return matrix;
}

MinifloatMatrix Operands::Minifloats(const PackedMatrix& like, int inputs, int outputs) {
  MinifloatMatrix matrix{inputs, outputs, Minifloat::kFp8, like.group_units * kUnitRows};
  if (like.coding == Coding::kFp4) {
    matrix.group_size /= kFp4GroupScales;
    matrix.format = matrix.group_size == kUnitRows ? Minifloat::kMxFp4 : Minifloat::kNvFp4;
  }
  const bool is_fp8 = matrix.format == Minifloat::kFp8;
  matrix.codes.resize(static_cast<size_t>(inputs) * matrix.bits() / 8 * outputs);
  for (uint8_t& code : matrix.codes) code = is_fp8 ? Below(127) + 128 * Below(2) : Below(256);
  for (int i = 0; i < matrix.groups() * outputs; ++i) {
    const uint32_t steps = matrix.format == Minifloat::kMxFp4 ? 4 << Below(2) : 4 + Below(4);
    matrix.scales.push_back(std::ldexp(static_cast<float>(steps), is_fp8 ? -11 : -6));
  }
  if (matrix.format == Minifloat::kNvFp4) matrix.output_scales = Floats(outputs);
  return matrix;
}

BlockMatrix Operands::Blocks(BlockType type, int inputs, int outputs) {
  const BlockFormat& format = FormatOf(type);
  BlockMatrix matrix{inputs, outputs, type};
  matrix.blocks.resize(matrix.row_bytes() * outputs);
  for (uint8_t& byte : matrix.blocks) byte = Below(256);
  const int exponent = format.has_factors ? -10 : -3;
  for (size_t at = 0; at < matrix.blocks.size(); at += format.bytes) {
    const auto steps = static_cast<float>(4 + Below(4));
    WriteBlockHalves(type, std::ldexp(steps, exponent - (format.has_table ? 8 : format.bits)),
                     std::ldexp(format.has_factors ? steps : -steps, exponent - 1),
                     &matrix.blocks[at]);
  }
  return matrix;
}

std::unique_ptr<Buffer> ToDevice(Context& context, DType dtype, const HostMatrix& matrix) {
  auto buffer = std::make_unique<DeviceBuffer>(context, dtype, matrix.rows, matrix.columns);
  Upload(context, matrix.values, buffer->tensor());
  return buffer;
}

std::unique_ptr<Buffer> Output(Context& context, DType dtype, int rows, int columns) {
  auto buffer = std::make_unique<DeviceBuffer>(context, dtype, rows, columns);
  context.Fill(buffer->tensor().data, 0xFF, buffer->bytes());
  return buffer;
}

}  // namespace weft::cuda
