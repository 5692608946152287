#include "tests/kernels/linear_errors.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/compare.h"

namespace weft {
namespace {

HostMatrix Magnitudes(HostMatrix matrix) {
  for (float& x : matrix.values) x = std::abs(x);
  return matrix;
}

// How many int8 steps of the row's largest input a CPU may lose on each input.
double Int8Steps(const Matrix& matrix) {
  // Against 8-bit codes, the sum of two neighbours must fit in int8 too.
  if (const auto* integers = std::get_if<QuantizedMatrix>(&matrix)) return integers->bits / 8.0;
  if (const auto* blocks = std::get_if<BlockMatrix>(&matrix)) {
    return FormatOf(blocks->type).bits == 8 || FormatOf(blocks->type).has_table ? 1 : 0.5;
  }
  const auto* minifloats = std::get_if<MinifloatMatrix>(&matrix);
  return minifloats != nullptr && minifloats->bits() == 4 ? 0.5 : 0;
}

HostMatrix ProductErrors(const Matrix& matrix, const HostMatrix& in, DType activations) {
  // A weight may be rounded to the activations' type twice (its scale, then its product), and each
  // addition in f32 may be truncated.
  const double relative = 2 * Roundoff(activations) + in.columns * 0x1p-23;
  const double steps = activations == DType::kF32 ? Int8Steps(matrix) : 0;
  HostMatrix errors = Magnitudes(in);
  for (int i = 0; i < in.rows; ++i) {
    const double rounding = steps * std::ranges::max(errors[i]) / 127;
    for (float& x : errors[i]) x = x * relative + rounding;
  }
  return Propagated(matrix, errors);
}

}  // namespace

int InputsOf(const LinearWeights& weights) {
  return std::visit([](const auto& form) { return form.inputs; }, weights.matrix);
}

int OutputsOf(const LinearWeights& weights) {
  const int outputs = std::visit([](const auto& form) { return form.outputs; }, weights.matrix);
  return IsGated(weights.activation) ? outputs / 2 : outputs;
}

HostMatrix Propagated(const Matrix& matrix, const HostMatrix& in_errors) {
  const HostMatrix sizes = Magnitudes(reference::Dequantize(matrix));
  const std::span<const std::byte> bytes = std::as_bytes(std::span(sizes.values));
  return reference::Linear(
      {DenseMatrix{sizes.columns, sizes.rows, DType::kF32, {bytes.begin(), bytes.end()}}},
      in_errors);
}

HostMatrix LinearErrors(const LinearWeights& weights, const HostMatrix& in, DType activations) {
  const HostMatrix sums =
      Magnitudes(reference::Linear({weights.matrix, weights.bias, {}, 0, weights.gain}, in));
  const HostMatrix sum_errors = ProductErrors(weights.matrix, in, activations);
  const double gain = std::abs(weights.gain);
  HostMatrix errors(in.rows, OutputsOf(weights));
  for (int i = 0; i < in.rows; ++i) {
    for (int n = 0; n < errors.columns; ++n) {
      // No activation is steeper than 1.13, and its exp or tanh is good to 2^-20 of the argument,
      // or of the cap.
      double error = 1.13 * gain * sum_errors[i][n] + 0x1p-20 * (sums[i][n] + weights.cap);
      // A sigmoid is not small where its argument is.
      if (weights.activation == Activation::kSigmoid) error += 0x1p-20;
      if (IsGated(weights.activation)) {
        const double up_error = gain * sum_errors[i][errors.columns + n];
        const double up =
            sums[i][errors.columns + n] + (weights.activation == Activation::kClampedGate ? 1 : 0);
        error = error * (up + up_error) + sums[i][n] * up_error;
      }
      errors[i][n] = error;
    }
  }
  return errors;
}

}  // namespace weft
