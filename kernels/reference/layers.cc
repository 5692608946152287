#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/block_fields.h"
#include "kernels/half.h"
#include "kernels/minifloat.h"
#include "kernels/reference/reference.h"

namespace weft::reference {
namespace {

HostMatrix Expand(const DenseMatrix& matrix) {
  HostMatrix weights(matrix.outputs, matrix.inputs);
  for (size_t i = 0; i < weights.values.size(); ++i) {
    weights.values[i] = LoadFloat(matrix.values.data(), matrix.dtype, i);
  }
  return weights;
}

HostMatrix Expand(const QuantizedMatrix& matrix) {
  HostMatrix weights(matrix.outputs, matrix.inputs);
  for (int k = 0; k < matrix.stored_rows(); ++k) {
    const int input = matrix.input_order.empty() ? k : matrix.input_order[k];
    if (input == QuantizedMatrix::kZeroInput) continue;
    const size_t group = static_cast<size_t>(k / matrix.group_size) * matrix.outputs;
    for (int n = 0; n < matrix.outputs; ++n) {
      weights[n][input] += matrix.scales[group + n] * (matrix.code(k, n) - matrix.zeros[group + n]);
    }
  }
  return weights;
}

HostMatrix Expand(const MinifloatMatrix& matrix) {
  HostMatrix weights(matrix.outputs, matrix.inputs);
  const auto decode = matrix.bits() == 8 ? E4M3ToFloat : E2M1ToFloat;
  for (int n = 0; n < matrix.outputs; ++n) {
    const float* scales = &matrix.scales[static_cast<size_t>(n) * matrix.groups()];
    const double output_scale = matrix.output_scales.empty() ? 1 : matrix.output_scales[n];
    for (int k = 0; k < matrix.inputs; ++k) {
      weights[n][k] = output_scale * scales[k / matrix.group_size] * decode(matrix.code(k, n));
    }
  }
  return weights;
}

HostMatrix Expand(const BlockMatrix& matrix) {
  HostMatrix weights(matrix.outputs, matrix.inputs);
  const BlockFormat& format = FormatOf(matrix.type);
  auto weight = weights.values.begin();
  for (size_t at = 0; at < matrix.blocks.size(); at += format.bytes) {
    BlockFields fields;
    ReadBlock(matrix.type, &matrix.blocks[at], fields);
    for (int k = 0; k < format.weights; ++k) *weight++ = fields.Weight(format, k);
  }
  return weights;
}

double Silu(double x) { return x / (1 + std::exp(-x)); }

double GeluTanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double Activate(const LinearWeights& weights, std::span<const double> sums, int output) {
  const double x = sums[output];
  const double up = IsGated(weights.activation) ? sums[sums.size() / 2 + output] : 1;
  const double cap = weights.cap;
  switch (weights.activation) {
    case Activation::kGeluTanh:
    case Activation::kGeluGate:
      return GeluTanh(x) * up;
    case Activation::kSilu:
    case Activation::kSiluGate:
      return Silu(x) * up;
    case Activation::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::kSoftcap:
      return cap * std::tanh(x / cap);
    case Activation::kClampedGate:
      return Silu(kClampedGateSlope * std::min(x, cap)) / kClampedGateSlope *
             (std::clamp(up, -cap, cap) + 1);
    case Activation::kNone:
      break;
  }
  return x;
}

}  // namespace

float RoundTo(DType dtype, float value) {
  float stored = 0;
  StoreFloat(value, &stored, dtype, 0);
  return LoadFloat(&stored, dtype, 0);
}

HostMatrix Dequantize(const Matrix& matrix) {
  return std::visit([](const auto& form) { return Expand(form); }, matrix);
}

HostMatrix Embed(const Matrix& table, std::span<const int32_t> tokens) {
  const HostMatrix weights = Dequantize(table);
  HostMatrix out(static_cast<int>(tokens.size()), weights.columns);
  for (int i = 0; i < out.rows; ++i) std::ranges::copy(weights[tokens[i]], out[i].begin());
  return out;
}

HostMatrix Norm(const NormWeights& weights, const HostMatrix& in) {
  HostMatrix out(in.rows, in.columns);
  for (int i = 0; i < in.rows; ++i) {
    double mean = 0;
    if (weights.kind == NormKind::kLayer) {
      for (const double x : in[i]) mean += x / in.columns;
    }
    double variance = 0;
    for (const double x : in[i]) variance += (x - mean) * (x - mean) / in.columns;
    const double spread =
        weights.kind == NormKind::kNone ? 1 : std::sqrt(variance + weights.epsilon);
    for (int c = 0; c < in.columns; ++c) {
      out[i][c] = (in[i][c] - mean) / spread * weights.scale[c] +
                  (weights.bias.empty() ? 0 : weights.bias[c]);
    }
  }
  return out;
}

HostMatrix Linear(const LinearWeights& weights, const HostMatrix& in,
                  std::span<const LowRankTerm> terms) {
  HostMatrix matrix = Dequantize(weights.matrix);
  for (int first = 0; const LowRankTerm& term : terms) {
    for (size_t n = 0; n < term.outputs; ++n) {
      for (int k = 0; k < in.columns; ++k) {
        double sum = 0;
        for (size_t r = 0; r < term.rank; ++r) {
          sum += double{term.up[n * term.rank + r]} * term.down[r * in.columns + k];
        }
        matrix[first + n][k] += term.scale * sum;
      }
    }
    first += term.outputs;
  }
  HostMatrix out(in.rows, matrix.rows / (IsGated(weights.activation) ? 2 : 1));
  std::vector<double> sums(matrix.rows);
  for (int i = 0; i < in.rows; ++i) {
    for (int n = 0; n < matrix.rows; ++n) {
      sums[n] = weights.bias.empty() ? 0 : weights.bias[n];
      for (int k = 0; k < in.columns; ++k) sums[n] += double{in[i][k]} * matrix[n][k];
      sums[n] *= weights.gain;
    }
    for (int n = 0; n < out.columns; ++n) out[i][n] = Activate(weights, sums, n);
  }
  return out;
}

float Combined(Combine combine, float old, float result) {
  if (combine == Combine::kStore) return result;
  return combine == Combine::kAdd ? old + result : old * result;
}

}  // namespace weft::reference
