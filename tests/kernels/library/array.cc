#include "tests/kernels/library/array.h"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numbers>

#include "kernels/check.h"
#include "kernels/half.h"

namespace weft::attn {
namespace {

constexpr unsigned char kUnwritten = 0xFF;

weft::DType Storage(DType dtype) {
  if (dtype == DType::kF16) return weft::DType::kF16;
  return dtype == DType::kBF16 ? weft::DType::kBF16 : weft::DType::kF32;
}

}  // namespace

Place CpuPlace(const std::string& instruction_set, int threads) {
  return {"cpu_" + instruction_set,
          Cpu{.threads = threads, .instruction_set = instruction_set},
          {DType::kF16, DType::kBF16, DType::kF32},
          [](size_t bytes) { return std::shared_ptr<void>(std::malloc(bytes), std::free); },
          [](void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }};
}

double RoundTo(DType dtype, double value) {
  float stored = 0;
  StoreFloat(static_cast<float>(value), &stored, Storage(dtype), 0);
  return LoadFloat(&stored, Storage(dtype), 0);
}

Values Normal(Random& random, size_t count, DType dtype, double factor) {
  Values values(count);
  for (double& value : values) {
    const double radius = std::sqrt(-2 * std::log(double{random.Uniform(1e-7f, 1)}));
    value = RoundTo(dtype, factor * radius * std::cos(2 * std::numbers::pi * random.Uniform(0, 1)));
  }
  return values;
}

Array::Array(const Place& place, DType dtype, const std::vector<int64_t>& shape, int gap)
    : place_(&place), columns_(shape.back()), stride_(columns_ + gap) {
  view_.dtype = dtype;
  view_.rank = static_cast<int>(shape.size());
  view_.shape[view_.rank - 1] = shape.back();
  view_.strides[view_.rank - 1] = 1;
  for (int axis = view_.rank - 2; axis >= 0; --axis) {
    view_.shape[axis] = shape[axis];
    view_.strides[axis] = static_cast<int64_t>(rows_ * stride_);
    rows_ *= shape[axis];
  }
  if (bytes() == 0) return;
  memory_ = place.allocate(bytes());
  view_.data = memory_.get();
  place.copy(view_.data, std::vector<unsigned char>(bytes(), kUnwritten).data(), bytes());
}

size_t Array::bytes() const { return rows_ * stride_ * SizeOf(Storage(view_.dtype)); }

Array& Array::Write(const Values& values) {
  WEFT_CHECK(values.size() == size());
  std::vector<unsigned char> host(bytes(), kUnwritten);
  for (size_t i = 0; i < size(); ++i) {
    const size_t index = i / columns_ * stride_ + i % columns_;
    if (view_.dtype == DType::kI32) {
      const auto integer = static_cast<int32_t>(values[i]);
      std::memcpy(&host[4 * index], &integer, 4);
    } else {
      StoreFloat(static_cast<float>(values[i]), host.data(), Storage(view_.dtype), index);
    }
  }
  if (!host.empty()) place_->copy(view_.data, host.data(), bytes());
  return *this;
}

Values Array::Read() const {
  Values values;
  if (bytes() == 0) return values;
  std::vector<unsigned char> host(bytes());
  place_->copy(host.data(), view_.data, bytes());
  for (size_t i = 0; i < rows_ * stride_; ++i) {
    const float value = LoadFloat(host.data(), Storage(view_.dtype), i);
    if (i % stride_ < columns_) {
      values.push_back(value);
    } else {
      WEFT_CHECK(std::isnan(value));
    }
  }
  return values;
}

Array Integers(const Place& place, const std::vector<int>& values) {
  return Array(place, DType::kI32, {static_cast<int64_t>(values.size())})
      .Write({values.begin(), values.end()});
}

}  // namespace weft::attn
