#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft {

enum class DType { kF32, kF16, kBF16 };

constexpr size_t SizeOf(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

constexpr std::string_view NameOf(DType dtype) {
  return dtype == DType::kF32 ? "f32" : dtype == DType::kF16 ? "f16" : "bf16";
}

template <typename Int>
constexpr Int CeilDiv(Int value, Int divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename Int>
constexpr Int RoundUp(Int value, Int multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// A view of a row-major matrix in a back end's memory. Only that back end may follow `data`.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int rows = 0;
  int columns = 0;
  int64_t stride = 0;  // Elements from one row to the next.

  Tensor Rows(int first, int count) const {
    return {Advanced(first * stride), dtype, count, columns, stride};
  }
  Tensor Columns(int first, int count) const {
    return {Advanced(first), dtype, rows, count, stride};
  }

  bool operator==(const Tensor&) const = default;

 private:
  void* Advanced(int64_t elements) const {
    return static_cast<std::byte*>(data) + elements * static_cast<int64_t>(SizeOf(dtype));
  }
};

}  // namespace weft
