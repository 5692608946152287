#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/reference/reference.h"

namespace weft::reference {
namespace {

using Vector = std::vector<double>;

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double Dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Some channels of one row, after the convolution and SiLU.
Vector Convolve(const DeltaWeights& weights, const HostMatrix& qkvz, int row, int first,
                int count) {
  constexpr int kTaps = DeltaShape::kTaps;
  Vector result;
  for (int channel = first; channel < first + count; ++channel) {
    double sum = 0;
    for (int age = 0; age < kTaps && age <= row; ++age) {
      sum += double{weights.taps[channel * kTaps + kTaps - 1 - age]} * qkvz[row - age][channel];
    }
    result.push_back(sum * Sigmoid(sum));
  }
  return result;
}

Vector Normalized(Vector head) {
  const double length = std::sqrt(Dot(head, head) + 1e-6);
  for (double& x : head) x /= length;
  return head;
}

// S'q of one value head, for each row.
HostMatrix Recur(const DeltaWeights& weights, const HostMatrix& qkvz, const HostMatrix& gates,
                 int head) {
  const DeltaShape& shape = weights.shape;
  const int key_start = head / weights.heads_in_a_row() % shape.key_heads * shape.key_size;
  std::vector<Vector> columns(shape.value_size, Vector(shape.key_size));
  HostMatrix results(qkvz.rows, shape.value_size);
  for (int row = 0; row < qkvz.rows; ++row) {
    const auto convolve = [&](int first, int count) {
      return Convolve(weights, qkvz, row, first, count);
    };
    const Vector query = Normalized(convolve(key_start, shape.key_size));
    const Vector key = Normalized(convolve(shape.keys() + key_start, shape.key_size));
    const Vector value = convolve(2 * shape.keys() + head * shape.value_size, shape.value_size);
    const double strength = Sigmoid(gates[row][head]);
    const double step =
        Softplus(double{gates[row][shape.value_heads + head]} + weights.step_biases[head]);
    const double decay = std::exp(-weights.decay_rates[head] * step);
    for (int c = 0; c < shape.value_size; ++c) {
      Vector& column = columns[c];
      for (double& x : column) x *= decay;
      const double gained = strength * (value[c] - Dot(column, key));
      for (int i = 0; i < shape.key_size; ++i) column[i] += key[i] * gained;
      results[row][c] = Dot(column, query) / std::sqrt(shape.key_size);
    }
  }
  return results;
}

}  // namespace

HostMatrix DeltaRule(const DeltaWeights& weights, const HostMatrix& qkvz, const HostMatrix& gates) {
  const DeltaShape& shape = weights.shape;
  HostMatrix out(qkvz.rows, shape.values());
  for (int head = 0; head < shape.value_heads; ++head) {
    const HostMatrix normed = Norm(weights.norm, Recur(weights, qkvz, gates, head));
    for (int row = 0; row < out.rows; ++row) {
      for (int c = 0; c < shape.value_size; ++c) {
        const int column = head * shape.value_size + c;
        const double z = qkvz[row][shape.convolved() + column];
        out[row][column] = normed[row][c] * z * Sigmoid(z);
      }
    }
  }
  return out;
}

}  // namespace weft::reference
