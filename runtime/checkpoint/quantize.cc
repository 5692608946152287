#include "runtime/checkpoint/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/check.h"
#include "kernels/half.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/huge_pages.h"
#include "runtime/checkpoint/packed_matrix.h"
#include "runtime/checkpoint/parallel.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {
namespace {

constexpr size_t kRowsAtATime = 32;

// The value of the largest magnitude. Comparing bits as integers lets the compiler vectorize this.
float Extreme(std::span<const float> values) {
  int32_t magnitude = 0;
  int32_t positive = 0;
  for (const float value : values) {
    magnitude = std::max(magnitude, std::bit_cast<int32_t>(value) & 0x7FFFFFFF);
    positive = std::max(positive, std::bit_cast<int32_t>(value));
  }
  return positive == magnitude ? std::bit_cast<float>(magnitude) : -std::bit_cast<float>(magnitude);
}

// Writes a code for each value, and gives their scale. Eight bits use -127 to 127, which keeps
// integer dot products clear of saturation. Four bits have no step to spare, so the scale takes the
// sign that puts the extreme value on -8.
float QuantizeGroup(std::span<const float> values, int bits, uint8_t* codes) {
  const float extreme = Extreme(values);
  const float scale = F16ToFloat(FloatToF16(bits == 8 ? std::abs(extreme) / 127 : extreme / -8));
  const float inverse = scale == 0 ? 0 : 1 / scale;
  const int16_t middle = bits == 8 ? 128 : 8;
  const int16_t lowest = bits == 8 ? -127 : -8;
  const int16_t highest = bits == 8 ? 127 : 7;
  for (size_t i = 0; i < values.size(); ++i) {
    // Adding 1.5 * 2^23 rounds to the nearest integer, and leaves it in the low bits.
    const auto step = static_cast<int16_t>(std::bit_cast<int32_t>(values[i] * inverse + 0x1.8p23f));
    codes[i] = std::min(std::max(step, lowest), highest) + middle;
  }
  return scale;
}

void Pack(std::span<const uint8_t> codes, int bits, uint32_t* words) {
  auto* bytes = reinterpret_cast<uint8_t*>(words);
  if (bits == 8) {
    std::ranges::copy(codes, bytes);
    return;
  }
  for (size_t i = 0; i < codes.size() / 2; ++i) bytes[i] = codes[2 * i] | codes[2 * i + 1] << 4;
}

// Fills the columns [first, first + count) of `matrix`.
absl::Status QuantizeOutputs(const StoredLinear& layer, size_t first, size_t count,
                             FloatSource source, QuantizedMatrix& matrix) {
  const size_t row_bytes = layer.inputs * SizeOf(layer.dtype);
  std::vector<std::byte> stored(count * row_bytes);
  WEFT_RETURN_IF_ERROR(source(first * row_bytes, stored));

  const size_t padded = matrix.stored_rows();
  const size_t row_words = padded * matrix.bits / 32;
  const size_t groups = matrix.groups();
  std::vector<float> values(padded);
  std::vector<uint8_t> codes(padded);
  std::vector<uint32_t> words(count * row_words);
  std::vector<float> scales(count * groups);
  for (size_t row = 0; row < count; ++row) {
    ToFloats(&stored[row * row_bytes], layer.dtype, std::span(values).first(layer.inputs));
    for (size_t group = 0; group < groups; ++group) {
      const size_t start = group * matrix.group_size;
      const size_t size = std::min<size_t>(matrix.group_size, padded - start);
      const float scale = QuantizeGroup({&values[start], size}, matrix.bits, &codes[start]);
      if (!std::isfinite(scale)) {
        return layer.weights->Error("holds a value too large to quantize; it is damaged");
      }
      scales[row * groups + group] = scale;
    }
    Pack(codes, matrix.bits, &words[row * row_words]);
  }
  Transpose<uint32_t>(words, row_words, &matrix.codes[first], matrix.outputs);
  Transpose<float>(scales, groups, &matrix.scales[first], matrix.outputs);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<QuantizedMatrix> ReadAndQuantize(const StoredLinear& layer, FloatSource source,
                                                int bits, int threads) {
  WEFT_CHECK(layer.format == WeightFormat::kFloat && (bits == 4 || bits == 8));
  const int padded = RoundUp(layer.inputs, QuantizedMatrix::kRowMultiple);
  QuantizedMatrix matrix{.inputs = layer.inputs,
                         .outputs = layer.outputs,
                         .bits = bits,
                         .group_size = GroupSizeAtLoad(bits)};
  if (padded != layer.inputs) {
    matrix.input_order.assign(padded, QuantizedMatrix::kZeroInput);
    std::iota(matrix.input_order.begin(), matrix.input_order.begin() + layer.inputs, 0);
  }
  const size_t outputs = layer.outputs;
  matrix.codes = ZerosOnHugePages<uint32_t>(outputs * padded * bits / 32);
  matrix.scales.resize(outputs * matrix.groups());
  matrix.zeros.assign(matrix.scales.size(), 1 << (bits - 1));
  WEFT_RETURN_IF_ERROR(
      ForEachPiece(threads, outputs, kRowsAtATime, [&](size_t first, size_t count) {
        return QuantizeOutputs(layer, first, count, source, matrix);
      }));
  return matrix;
}

}  // namespace weft
