// The one in-memory form of weights. Every checkpoint format is read into it, and each back end
// repacks it once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/tensor.h"

namespace weft {

// Row-major [outputs, inputs], as PyTorch keeps a linear layer or an embedding table.
struct DenseMatrix {
  int inputs = 0;
  int outputs = 0;
  DType dtype = DType::kF32;
  std::vector<std::byte> values;
};

// The weight from stored row k to output n is scales[g][n] * (code[k][n] - zeros[g][n]), where
// g = k / group_size. The last group may be short.
struct QuantizedMatrix {
  // stored_rows() and group_size are multiples of this. A reader pads any other size to fit,
  // through `input_order`, so that no kernel has a tail along the summed axis.
  static constexpr int kRowMultiple = 32;
  static constexpr int32_t kZeroInput = -1;

  int inputs = 0;
  int outputs = 0;
  int bits = 4;  // 4 or 8.
  int group_size = 0;
  // [stored_rows * bits / 32, outputs]. A word holds consecutive rows of one column, lowest first.
  std::vector<uint32_t> codes;
  std::vector<uint8_t> zeros;  // [groups, outputs], each below 2^bits.
  std::vector<float> scales;   // [groups, outputs].
  // The input that each stored row multiplies, or kZeroInput. Empty: row k multiplies input k.
  std::vector<int32_t> input_order;

  int stored_rows() const {
    return input_order.empty() ? inputs : static_cast<int>(input_order.size());
  }
  int groups() const { return CeilDiv(stored_rows(), group_size); }
  int code(int row, int column) const {
    const int per_word = 32 / bits;
    const uint32_t word = codes[static_cast<size_t>(row / per_word) * outputs + column];
    return static_cast<int>(word >> (row % per_word * bits)) & ((1 << bits) - 1);
  }
};

using Matrix = std::variant<DenseMatrix, QuantizedMatrix>;

enum class Activation {
  kNone,
  kGeluTanh,
  kSilu,
  // The matrix's outputs are [gate, up], and the layer gives half as many: silu(gate) * up.
  kSiluGate,
};

constexpr std::string_view NameOf(Activation activation) {
  constexpr std::string_view kNames[] = {"linear", "GELU", "SiLU", "gated SiLU"};
  return kNames[static_cast<int>(activation)];
}

// y = activation(x * matrix + bias)
struct LinearWeights {
  Matrix matrix;
  std::vector<float> bias;  // Empty, or one for each of the matrix's outputs.
  Activation activation = Activation::kNone;
};

enum class NormKind {
  kRms,
  kLayer,
  kNone,  // Takes no statistics: it only scales, adds the bias and converts the type.
};

struct NormWeights {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  std::vector<float> scale;
  std::vector<float> bias;  // May be empty.
};

enum class RotaryStyle {
  kHalves,       // Pair i is channels (i, i + pairs): Llama.
  kInterleaved,  // Pair i is channels (2i, 2i + 1): GPT-J.
};

// Pair (a, c) at a position becomes (a cos - c sin, c cos + a sin). Channels from 2 * pairs on
// pass unchanged. Tables, rather than frequencies, keep every scaling rule out of the kernels.
struct RotaryTable {
  RotaryStyle style = RotaryStyle::kHalves;
  int pairs = 0;
  std::vector<float> cos;  // [positions, pairs]
  std::vector<float> sin;  // [positions, pairs]
};

}  // namespace weft
