// Portable conversions between float and the two 16-bit formats. They round to nearest, ties to
// even, and so give the same bits as F16C and CUDA.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "kernels/tensor.h"

namespace weft {

inline float F16ToFloat(uint16_t half) {
  const uint32_t sign = uint32_t{half & 0x8000u} << 16;
  const uint32_t magnitude = uint32_t{half & 0x7FFFu} << 13;
  if (magnitude >= 0x0F800000u) return std::bit_cast<float>(sign | 0x7F800000u | magnitude);
  // Multiplying moves the exponent's bias, and normalizes a subnormal on the way.
  return std::bit_cast<float>(sign |
                              std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112f));
}

inline uint16_t FloatToF16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000u;
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFu;
  if (magnitude > 0x7F800000u) return sign | 0x7E00u;
  if (magnitude >= 0x47800000u) return sign | 0x7C00u;
  if (magnitude < 0x38800000u) {
    // A float in [0.5, 1) steps by 2^-24, as a subnormal half does, so this addition rounds.
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) & 0x7FFu);
  }
  return sign | ((magnitude - 0x38000000u + 0xFFFu + ((magnitude >> 13) & 1u)) >> 13);
}

inline float BF16ToFloat(uint16_t half) { return std::bit_cast<float>(uint32_t{half} << 16); }

inline uint16_t FloatToBF16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFFu) > 0x7F800000u) return (bits >> 16) | 0x40u;
  return (bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16;
}

// Element `index` of a host array of `dtype`, at any alignment.
inline float LoadFloat(const void* data, DType dtype, size_t index) {
  const std::byte* element = static_cast<const std::byte*>(data) + index * SizeOf(dtype);
  if (dtype == DType::kF32) {
    float value;
    std::memcpy(&value, element, sizeof value);
    return value;
  }
  uint16_t half;
  std::memcpy(&half, element, sizeof half);
  return dtype == DType::kF16 ? F16ToFloat(half) : BF16ToFloat(half);
}

inline void StoreFloat(float value, void* data, DType dtype, size_t index) {
  std::byte* element = static_cast<std::byte*>(data) + index * SizeOf(dtype);
  if (dtype == DType::kF32) {
    std::memcpy(element, &value, sizeof value);
    return;
  }
  const uint16_t half = dtype == DType::kF16 ? FloatToF16(value) : FloatToBF16(value);
  std::memcpy(element, &half, sizeof half);
}

}  // namespace weft
