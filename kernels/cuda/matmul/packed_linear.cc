#include "kernels/cuda/matmul/packed_linear.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <thread>
#include <variant>
#include <vector>

#include "kernels/check.h"
#include "kernels/half.h"

namespace weft::cuda {
namespace {

// At batch 1 a warp takes one piece of one strip, and about this many keep a large chip's memory
// busy. Shorter pieces than the least cost more to fold than they save.
constexpr int kWantedWarps = 1024;
constexpr int kMostPieces = 8;
constexpr int kLeastPieceUnits = 8;

constexpr size_t kStagingWords = size_t{8} << 20;
constexpr size_t kLeastWordsPerThread = size_t{1} << 18;
constexpr size_t kMostThreads = 8;

// Fills device memory with `strips` runs of `strip_words`, a few at a time, so that the host never
// holds a second copy of a large matrix.
template <typename FillStrip>
Memory UploadStrips(Context& context, int strips, size_t strip_words, const FillStrip& fill) {
  Memory memory = Memory::OnDevice(context, strips * strip_words * sizeof(uint32_t), "weights");
  const size_t batch = std::clamp<size_t>(kStagingWords / strip_words, 1, strips);
  const size_t threads =
      std::clamp<size_t>(batch * strip_words / kLeastWordsPerThread, 1,
                         std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreads));
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would write every page once more.
  const auto staging = std::make_unique_for_overwrite<uint32_t[]>(batch * strip_words);
  for (size_t first = 0; first < strips && context.ok(); first += batch) {
    const size_t count = std::min(batch, strips - first);
    const auto fill_share = [&](size_t thread) {
      for (size_t i = count * thread / threads; i < count * (thread + 1) / threads; ++i) {
        fill(static_cast<int>(first + i), &staging[i * strip_words]);
      }
    };
    {
      std::vector<std::jthread> others;
      for (size_t thread = 1; thread < threads; ++thread) others.emplace_back(fill_share, thread);
      fill_share(0);
    }
    context.CopyToDevice(memory.as<uint32_t>() + first * strip_words, staging.get(),
                         count * strip_words * sizeof(uint32_t));
  }
  return memory;
}

// Exchanges the bits under `mask` with those `distance` above them.
constexpr uint32_t SwapBits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t difference = (word ^ (word >> distance)) & mask;
  return word ^ difference ^ (difference << distance);
}

// From consecutive places to the order of ShiftInWord.
template <int kBits>
constexpr uint32_t SeparateEvenAndOdd(uint32_t word) {
  if (kBits == kDenseBits) return word;
  return SwapBits(kBits == 4 ? SwapBits(word, 0x00F000F0, 4) : word, 0x0000FF00, 8);
}
static_assert(SeparateEvenAndOdd<4>(0x76543210) == 0x75316420);
static_assert(SeparateEvenAndOdd<8>(0x03020100) == 0x03010200);

// A word of a unit's column as the device holds it, from the column's rows in their own order.
template <int kBits>
constexpr uint32_t PackedWord(const std::array<uint32_t, kBits>& rows, int word) {
  constexpr int kWordRows = 32 / kBits;
  constexpr uint32_t kPairMask = ~uint32_t{0} >> (32 - 2 * kBits);
  uint32_t places = 0;
#pragma GCC unroll 4
  for (int i = 0; i < kWordRows; i += 2) {
    const int row = PlaceOfRow(word * kWordRows + i);
    places |= (rows[row / kWordRows] >> row % kWordRows * kBits & kPairMask) << i * kBits;
  }
  return SeparateEvenAndOdd<kBits>(places);
}

uint32_t HalfBits(float value, DType dtype) {
  return dtype == DType::kF16 ? FloatToF16(value) : FloatToBF16(value);
}

// The power of two that brings the largest scale into [2^14, 2^15), so that small scales keep
// their precision in f16.
int ScaleExponent(const std::vector<float>& scales) {
  float largest = 0x1p-64f;
  for (const float scale : scales) {
    if (std::isfinite(scale)) largest = std::max(largest, std::abs(scale));
  }
  return 14 - std::ilogb(largest);
}

}  // namespace

PackedLinear::PackedLinear(Context& context, const LinearWeights& weights, DType dtype)
    : dtype_(dtype), activation_(weights.activation) {
  WEFT_CHECK(dtype != DType::kF32);
  std::visit(
      [&](const auto& source) {
        if constexpr (!requires { source.format; }) Pack(context, source); /* PENDING */
      },
      weights.matrix);
  if (!weights.bias.empty()) PackBias(context, weights.bias);
  matrix_.words = words_.as<uint32_t>();
  matrix_.scales = scales_.as<uint32_t>();
}

size_t PackedLinear::bytes() const {
  return words_.bytes() + scales_.bytes() + bias_.bytes() + input_order_.bytes();
}

int PackedLinear::SourceOf(int strip, int column) const {
  const int width = activation_ == Activation::kSiluGate ? kStripColumns / 2 : kStripColumns;
  const int output = strip * width + column % width;
  return output < outputs_ ? column / width * outputs_ + output : kNone;
}

void PackedLinear::SetShape(int inputs, int matrix_outputs, int rows, int bits) {
  const int columns_per_output = activation_ == Activation::kSiluGate ? 2 : 1;
  WEFT_CHECK(inputs > 0 && matrix_outputs > 0 && matrix_outputs % columns_per_output == 0);
  inputs_ = inputs;
  outputs_ = matrix_outputs / columns_per_output;
  matrix_.bits = bits;
  matrix_.strips = CeilDiv(matrix_outputs, kStripColumns);
  matrix_.units = RoundUp(CeilDiv(rows, kUnitRows), kUnitMultiple);
  const int pieces = std::clamp(kWantedWarps / matrix_.strips, 1, kMostPieces);
  matrix_.piece_units =
      std::max(kLeastPieceUnits, RoundUp(CeilDiv(matrix_.units, pieces), kUnitMultiple));
}

template <int kBits, typename WordOf>
void PackedLinear::PackWords(Context& context, const WordOf& word_of) {
  constexpr int kColumnWords = kUnitRows * kBits / 32;
  const auto fill = [&](int strip, uint32_t* out) {
    std::array<int, kStripColumns> sources{};
    for (int column = 0; column < kStripColumns; ++column) {
      sources[column] = SourceOf(strip, column);
    }
    for (int unit = 0; unit < matrix_.units; ++unit, out += UnitWords(kBits)) {
      for (int column = 0; column < kStripColumns; ++column) {
        const int source = sources[column];
        std::array<uint32_t, kColumnWords> rows;
#pragma GCC unroll 16
        for (int word = 0; word < kColumnWords; ++word) {
          rows[word] = source == kNone ? 0 : word_of(source, unit * kColumnWords + word);
        }
        uint32_t* column_out = out + WordInUnit(kBits, column, 0);
#pragma GCC unroll 16
        for (int word = 0; word < kColumnWords; ++word) {
          column_out[WordInUnit(kBits, 0, word)] = PackedWord<kBits>(rows, word);
        }
      }
    }
  };
  words_ = UploadStrips(context, matrix_.strips, size_t{UnitWords(kBits)} * matrix_.units, fill);
}

void PackedLinear::Pack(Context& context, const DenseMatrix& source) {
  SetShape(source.inputs, source.outputs, source.inputs, kDenseBits);
  const size_t inputs = source.inputs;
  WEFT_CHECK(source.values.size() == inputs * source.outputs * SizeOf(source.dtype));
  const std::byte* values = source.values.data();
  const auto convert = [&](size_t output, size_t input) {
    if (input >= inputs) return uint32_t{0};
    return HalfBits(LoadFloat(values, source.dtype, output * inputs + input), dtype_);
  };
  if (inputs % kVectorInputs != 0) {
    // The kernel reads whole vectors of inputs, so the last is filled up with zeros.
    std::vector<int32_t> order(RoundUp(source.inputs, kVectorInputs), QuantizedMatrix::kZeroInput);
    std::iota(order.begin(), order.begin() + source.inputs, 0);
    SetInputOrder(context, order);
  }
  const size_t ready_words = source.dtype == dtype_ ? inputs / 2 : 0;
  PackWords<kDenseBits>(context, [=](size_t output, size_t word) {
    if (word >= ready_words) return convert(output, 2 * word) | convert(output, 2 * word + 1) << 16;
    uint32_t pair = 0;
    std::memcpy(&pair, values + (output * inputs + 2 * word) * sizeof(uint16_t), sizeof pair);
    return pair;
  });
}

void PackedLinear::Pack(Context& context, const QuantizedMatrix& source) {
  WEFT_CHECK(source.bits == 4 || source.bits == 8);
  WEFT_CHECK(source.stored_rows() % kUnitRows == 0);
  WEFT_CHECK(source.group_size > 0 && source.group_size % kUnitRows == 0);
  SetShape(source.inputs, source.outputs, source.stored_rows(), source.bits);
  const size_t outputs = source.outputs;
  const size_t words = static_cast<size_t>(source.stored_rows()) * source.bits / 32;
  WEFT_CHECK(source.codes.size() == words * outputs);
  const auto read = [=, codes = source.codes.data()](size_t output, size_t word) {
    return word < words ? codes[word * outputs + output] : 0;
  };
  if (source.bits == 4) {
    PackWords<4>(context, read);
  } else {
    PackWords<8>(context, read);
  }
  PackScales(context, source);
  SetInputOrder(context, source.input_order);
}

void PackedLinear::SetInputOrder(Context& context, const std::vector<int32_t>& order) {
  ordered_rows_ = static_cast<int>(order.size());
  input_order_ = Memory::CopyOf(context, order, "a layer's input order");
}

void PackedLinear::PackScales(Context& context, const QuantizedMatrix& source) {
  const int source_groups = source.groups();
  WEFT_CHECK(source.scales.size() == static_cast<size_t>(source_groups) * source.outputs);
  WEFT_CHECK(source.zeros.size() == source.scales.size());
  matrix_.group_units = std::min(source.group_size / kUnitRows, matrix_.units);
  matrix_.groups = CeilDiv(matrix_.units, matrix_.group_units);
  const float boost = std::ldexp(1.0f, ScaleExponent(source.scales));
  const float step = CodeStep(dtype_);
  matrix_.factor = 1 / (boost * step);

  const auto fill = [&](int strip, uint32_t* out) {
    std::fill_n(out, matrix_.groups * kStripColumns, 0);
    for (int column = 0; column < kStripColumns; ++column) {
      const int output = SourceOf(strip, column);
      if (output == kNone) continue;
      for (size_t group = 0; group < source_groups; ++group) {
        const size_t index = group * source.outputs + output;
        out[group * kStripColumns + WordInGroup(column)] =
            HalfBits(source.scales[index] * boost, dtype_) |
            HalfBits(static_cast<float>(source.zeros[index]) * -step, dtype_) << 16;
      }
    }
  };
  scales_ = UploadStrips(context, matrix_.strips, size_t{kStripColumns} * matrix_.groups, fill);
}

void PackedLinear::PackBias(Context& context, const std::vector<float>& bias) {
  WEFT_CHECK(std::ssize(bias) == (activation_ == Activation::kSiluGate ? 2 * outputs_ : outputs_));
  std::vector<float> packed(size_t{kStripColumns} * matrix_.strips);
  for (int i = 0; i < std::ssize(packed); ++i) {
    const int output = SourceOf(i / kStripColumns, i % kStripColumns);
    if (output != kNone) packed[i] = bias[output];
  }
  bias_ = Memory::CopyOf(context, packed, "a bias");
}

}  // namespace weft::cuda
