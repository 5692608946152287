// The one in-memory form of weights. Every checkpoint format is read into it, and each back end
// repacks it once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/batch.h"
#include "kernels/blocks.h"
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

// Floats of 8 or 4 bits, which kernels/minifloat.h decodes.
enum class Minifloat {
  kFp8,    // E4M3. Groups are a multiple of 32 inputs, or there is just one.
  kMxFp4,  // E2M1. Groups are 32 inputs, and a scale is a power of two.
  kNvFp4,  // E2M1. Groups are 16 inputs, and a scale is an E4M3 number.
};

// The weight from input k to output n is output_scales[n] * scales[n][k / group_size] * code[n][k].
// The last group may be short. No code is a NaN.
struct MinifloatMatrix {
  int inputs = 0;  // A multiple of the group size, if the codes have 4 bits.
  int outputs = 0;
  Minifloat format = Minifloat::kFp8;
  int group_size = 0;
  std::vector<uint8_t> codes;        // [outputs, inputs * bits / 8]. The low nibble comes first.
  std::vector<float> scales;         // [outputs, groups]
  std::vector<float> output_scales;  // Empty if all are 1. Only kNvFp4 has them.

  int bits() const { return format == Minifloat::kFp8 ? 8 : 4; }
  int groups() const { return CeilDiv(inputs, group_size); }
  int code(int input, int output) const {
    const size_t index = static_cast<size_t>(output) * inputs + input;
    return bits() == 8 ? codes[index] : codes[index / 2] >> (index % 2 * 4) & 15;
  }
};

// Each output's blocks, as a GGUF file has them. Their scales and offsets are finite.
struct BlockMatrix {
  int inputs = 0;  // A multiple of the weights in a block.
  int outputs = 0;
  BlockType type = BlockType::kQ4_0;
  std::vector<uint8_t> blocks;  // [outputs, row_bytes]

  size_t row_bytes() const {
    return static_cast<size_t>(inputs) / FormatOf(type).weights * FormatOf(type).bytes;
  }
};

using Matrix = std::variant<DenseMatrix, QuantizedMatrix, MinifloatMatrix, BlockMatrix>;

enum class Activation {
  kNone,
  kGeluTanh,
  kSilu,
  kSigmoid,
  kSoftcap,  // cap * tanh(x / cap)
  // With the rest, the matrix's outputs are [gate, up], and the layer gives half as many.
  kSiluGate,  // silu(gate) * up
  kGeluGate,  // gelu(gate) * up
  // g * sigmoid(kClampedGateSlope * g) * (u + 1), where g = min(gate, cap), and u is up within
  // +-cap.
  kClampedGate,
};

inline constexpr float kClampedGateSlope = 1.702f;

constexpr bool IsGated(Activation activation) { return activation >= Activation::kSiluGate; }

constexpr std::string_view NameOf(Activation activation) {
  constexpr std::string_view kNames[] = {"linear",     "GELU",       "SiLU",       "sigmoid",
                                         "softcapped", "gated SiLU", "gated GELU", "clamped gate"};
  return kNames[static_cast<int>(activation)];
}

// y = activation(gain * (x * matrix + bias)). A row's adapter may add its terms to x * matrix.
struct LinearWeights {
  Matrix matrix;
  std::vector<float> bias;  // Empty, or one for each of the matrix's outputs.
  Activation activation = Activation::kNone;
  float cap = 0;  // For the activations that name it.
  float gain = 1;
  int site = kNone;  // Where AdapterWeights has its terms, if it may have any.
};

// Adds scale * up * (down * x) to a run of a matrix's outputs. With rank 0, it adds nothing.
struct LowRankTerm {
  static constexpr int kMostRank = 512;

  int outputs = 0;
  int rank = 0;
  float scale = 1;
  std::vector<float> down;  // [rank, inputs]
  std::vector<float> up;    // [outputs, rank]

  int inputs() const { return rank == 0 ? 0 : static_cast<int>(down.size()) / rank; }
};

struct AdapterWeights {
  static constexpr int kMostTerms = 3;
  static constexpr int kMostSiteRank = kMostTerms * LowRankTerm::kMostRank;

  DType dtype = DType::kF32;  // It holds every value exactly.
  // For each of a model's sites, either nothing, or terms that cover its matrix's outputs in turn,
  // of which at least one has a rank.
  std::vector<std::vector<LowRankTerm>> sites;
};

// How a token's row of router logits becomes its experts and their weights, all in f32:
//  1. An expert's score is the softmax of the row, or the sigmoid of its own logit.
//  2. Its rank is its logit under a softmax. Under a sigmoid, it is its score plus its bias.
//  3. The experts form `groups` equal runs. Only the `chosen_groups` runs whose two highest ranks
//     have the largest sum stay. Of their experts, the `chosen` with the highest ranks are taken.
//     Among equals, the lowest index goes first. A NaN ranks as -infinity.
//  4. A weight is the expert's score, divided by the sum of the chosen scores if `renormalizes`,
//     and then multiplied by its gain.
struct Routing {
  static constexpr int kMostExperts = 1024;
  static constexpr int kMostChosen = 32;
  enum class Score { kSoftmax, kSigmoid };

  Score score = Score::kSoftmax;
  int chosen = 0;
  bool renormalizes = true;
  int groups = 1;  // If there are several, each has at least two experts.
  int chosen_groups = 1;
  std::vector<float> biases;  // Empty, or one for each expert.
  std::vector<float> gains;   // One for each expert.
};

// y = the sum of weight * down(up(x)) over a token's experts, by rising index. All of `up` agree in
// everything but their numbers and their input order, and so do all of `down`.
struct ExpertWeights {
  Routing routing;
  std::vector<LinearWeights> up;    // Gated.
  std::vector<LinearWeights> down;  // With no activation.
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
  // Empty, or for each position a factor on all the channels of a query.
  std::vector<float> query_gains;
};

struct LatentShape {
  int heads = 0;
  int latent = 0;
  int rotated = 0;   // The channels of a query or a key that the rotary embedding turns,
  int key_size = 0;  // and those that it does not.
  int value_size = 0;

  bool operator==(const LatentShape&) const = default;
};

// Attention whose keys and values are all made from one normed vector for each token, the latent.
// A head's key is its expansion of the latent, and then the token's rotated channels, which all
// heads share. Only the latent and those channels are cached. So each query is taken back through
// the keys' expansion, and each weighted sum of latents forward through that of the values.
struct LatentWeights {
  LatentShape shape;
  NormWeights norm;       // Of the latent.
  DenseMatrix expansion;  // From the latent to each head's key and then its value.
  float scale = 1;        // Of the scores.
};

// A state is held in f32, and cut into cells so that it can lie in any pages. What a cell holds is
// private to the back end.
struct DeltaShape {
  static constexpr int kTaps = 4;
  static constexpr int kCellColumns = 32;

  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_size = 0;     // Both sizes are multiples of kCellColumns.
  int value_size = 0;

  int keys() const { return key_heads * key_size; }
  int values() const { return value_heads * value_size; }
  int convolved() const { return 2 * keys() + values(); }

  size_t cell_bytes() const { return sizeof(float) * key_size * kCellColumns; }
  // Of one layer: its heads' matrices, and then the convolution's last inputs.
  int cells() const {
    return values() / kCellColumns + CeilDiv((kTaps - 1) * convolved(), key_size * kCellColumns);
  }
  // A page holds as many whole cells as fit, layer after layer.
  int StatePages(int layers, size_t page_bytes) const {
    return CeilDiv(layers * cells(), static_cast<int>(page_bytes / cell_bytes()));
  }

  bool operator==(const DeltaShape&) const = default;
};

// Gated DeltaNet. A row brings queries, keys, values and z, and for each value head b and a.
//  1. All but z pass through a causal convolution of each channel, and through SiLU.
//  2. Each head of the queries and the keys is divided by sqrt(its sum of squares + 1e-6), and a
//     query also by sqrt(key_size).
//  3. A value head's matrix S, of [key_size, value_size], is multiplied by
//     exp(-decay_rate * softplus(a + step_bias)). It then gains sigmoid(b) * k (v - S'k)'.
//  4. The head's result is norm(S'q) * silu(z).
// All of this is done in f32, a token at a time, so it does not matter where a step ends.
struct DeltaWeights {
  DeltaShape shape;
  std::vector<float> taps;         // [convolved, kTaps]. The last is for the newest token.
  std::vector<float> decay_rates;  // One for each value head, as are the biases.
  std::vector<float> step_biases;
  NormWeights norm;  // As wide as a value head.
  // Value head h has the key head (h / heads_in_a_row()) % key_heads.
  bool alternates_key_heads = false;

  int heads_in_a_row() const {
    return alternates_key_heads ? 1 : shape.value_heads / shape.key_heads;
  }
};

}  // namespace weft
