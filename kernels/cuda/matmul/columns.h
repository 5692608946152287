// One column of each form of matrix, as PackedLinear takes it. Rows(i) is word i of the column's
// codes, consecutive from the low bits up, and Group(i) is its word for group i (layout.h). Past
// the column's end, the codes are zeros.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "kernels/cuda/matmul/layout.h"
#include "kernels/half.h"
#include "kernels/weights.h"

namespace weft::cuda {

inline uint32_t HalfBits(float value, DType dtype) {
  return dtype == DType::kF16 ? FloatToF16(value) : FloatToBF16(value);
}

inline float LargestFinite(std::span<const float> scales, float at_least) {
  for (const float scale : scales) {
    if (std::isfinite(scale)) at_least = std::max(at_least, std::abs(scale));
  }
  return at_least;
}

inline uint32_t IntegerGroupWord(float scale, int zero, DType dtype) {
  return HalfBits(scale, dtype) | HalfBits(static_cast<float>(zero) * -CodeStep(dtype), dtype)
                                      << 16;
}

class DenseColumn {
 public:
  static constexpr int kBits = kDenseBits;

  DenseColumn(const DenseMatrix& matrix, int output, DType dtype)
      : inputs_(matrix.inputs),
        values_(&matrix.values[output * inputs_ * SizeOf(matrix.dtype)]),
        from_(matrix.dtype),
        to_(dtype) {}

  uint32_t Rows(size_t word) const {
    if (from_ != to_ || word >= inputs_ / 2) return Convert(2 * word) | Convert(2 * word + 1) << 16;
    uint32_t pair = 0;
    std::memcpy(&pair, values_ + word * sizeof pair, sizeof pair);
    return pair;
  }

 private:
  uint32_t Convert(size_t input) const {
    return input < inputs_ ? HalfBits(LoadFloat(values_, from_, input), to_) : 0;
  }

  size_t inputs_;
  const std::byte* values_;
  DType from_;
  DType to_;
};

template <int kCodeBits>
class IntegerColumn {
 public:
  static constexpr int kBits = kCodeBits;

  // `boost` multiplies the scales.
  IntegerColumn(const QuantizedMatrix& matrix, int output, DType dtype, float boost)
      : matrix_(matrix), output_(output), dtype_(dtype), boost_(boost) {}

  uint32_t Rows(size_t word) const {
    const size_t index = word * matrix_.outputs + output_;
    return index < matrix_.codes.size() ? matrix_.codes[index] : 0;
  }

  uint32_t Group(size_t group) const {
    const size_t index = group * matrix_.outputs + output_;
    if (index >= matrix_.scales.size()) return 0;
    return IntegerGroupWord(matrix_.scales[index] * boost_, matrix_.zeros[index], dtype_);
  }

 private:
  const QuantizedMatrix& matrix_;
  int output_;
  DType dtype_;
  float boost_;
};

// The kernels want positive scales that are not too far apart. So a negative scale hands its sign
// to its codes, and those of a negligible one become zeros.
template <int kCodeBits>
class MinifloatColumn {
 public:
  static constexpr int kBits = kCodeBits;

  MinifloatColumn(const MinifloatMatrix& matrix, int output)
      : codes_(RowOf(matrix.codes, matrix.inputs * kBits / 8, output)),
        scales_(RowOf(matrix.scales, matrix.groups(), output)),
        group_words_(CeilDiv(matrix.group_size, 32 / kBits)),
        largest_(LargestFinite(scales_, 0x1p-126f)),
        negligible_(largest_ * (kBits == 8 ? kFp8Range : kFp4Range)),
        is_plain_(std::ranges::all_of(scales_, [&](float scale) { return scale > negligible_; })) {}

  uint32_t Rows(size_t word) const {
    constexpr uint32_t kSigns = kBits == 8 ? 0x80808080 : 0x88888888;
    uint32_t codes = 0;
    const size_t first = word * sizeof codes;
    if (first >= codes_.size()) return 0;
    if (first + sizeof codes <= codes_.size()) {
      std::memcpy(&codes, &codes_[first], sizeof codes);
    } else {
      std::memcpy(&codes, &codes_[first], codes_.size() - first);
    }
    if (is_plain_) return codes;
    const float scale = scales_[word / group_words_];
    if (std::abs(scale) <= negligible_) return 0;
    return scale < 0 ? codes ^ kSigns : codes;
  }

  uint32_t Group(size_t group) const {
    if constexpr (kBits == 8) return std::bit_cast<uint32_t>(Scale(group));
    uint32_t bytes = 0;
    for (size_t i = 0; i < kFp4GroupScales; ++i) {
      const float boosted = std::ldexp(Scale(group * kFp4GroupScales + i), Boost());
      bytes |= uint32_t{FloatToF16(boosted)} >> kFp4ScaleShift << 8 * i;
    }
    return bytes;
  }

  // Turns a sum of FP4 weights into the true one, but for the matrix's output scale.
  float Factor() const { return std::ldexp(1.0f, kFp4Deficit - Boost()); }

 private:
  // With these, no f32 sum overflows as it is rescaled, and every FP4 weight is exact in f16.
  static constexpr float kFp8Range = 0x1p-64f;
  static constexpr float kFp4Range = 0x1p-25f;

  template <typename T>
  static std::span<const T> RowOf(const std::vector<T>& values, size_t length, int row) {
    return std::span(values).subspan(row * length, length);
  }

  // Any scale will do for zeros.
  float Scale(size_t group) const {
    const bool has_zeros = group >= scales_.size() || std::abs(scales_[group]) <= negligible_;
    return has_zeros ? largest_ : std::abs(scales_[group]);
  }

  // The exponent that gives the largest scale the largest exponent of f16.
  int Boost() const { return 15 - std::ilogb(largest_); }

  std::span<const uint8_t> codes_;
  std::span<const float> scales_;
  size_t group_words_;
  float largest_;
  float negligible_;
  bool is_plain_;
};

}  // namespace weft::cuda
