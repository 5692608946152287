#include "kernels/attention/argument.h"

#include <algorithm>
#include <utility>

#include "kernels/attention/refusal.h"

namespace weft::attn {
namespace {

std::string Describe(const View& view) {
  if (view.rank < 0) return "a number of strides that differs from its number of axes";
  if (view.rank > View::kMaxRank) return std::to_string(view.rank) + " axes";
  std::string text;
  for (int axis = 0; axis < view.rank; ++axis) {
    text += (axis == 0 ? "shape [" : ", ") + std::to_string(view.shape[axis]);
  }
  return text + "]";
}

std::string Describe(const std::vector<Argument::Axis>& axes) {
  std::string text;
  for (const auto& [name, extent] : axes) {
    text += (text.empty() ? "[" : ", ") + std::string(name);
    if (extent != Argument::kAny) text += "=" + std::to_string(extent);
  }
  return text + "]";
}

}  // namespace

View::View(const void* data, DType dtype, std::initializer_list<int64_t> shape,
           std::initializer_list<int64_t> strides)
    : data(const_cast<void*>(data)), dtype(dtype), rank(static_cast<int32_t>(shape.size())) {
  // The call that is given such a view refuses it, by name.
  if (strides.size() != 0 && strides.size() != shape.size()) rank = -1;
  if (rank > kMaxRank) return;
  uint64_t dense = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    this->shape[axis] = shape.begin()[axis];
    this->strides[axis] = strides.size() == 0 ? static_cast<int64_t>(dense) : strides.begin()[axis];
    dense *= shape.begin()[axis];
  }
}

const char* NameOf(DType dtype) {
  constexpr const char* kNames[] = {"float32", "float16", "bfloat16", "int32"};
  const auto index = static_cast<size_t>(dtype);
  return index < std::size(kNames) ? kNames[index] : "an unknown type";
}

bool Argument::empty() const {
  return std::count(view_.shape.begin(), view_.shape.begin() + view_.rank, 0) > 0;
}

const Argument& Argument::Expect(DType dtype, const std::vector<Axis>& axes) const {
  if (!view_.given()) Refuse(name_, " is missing; it must be ", Describe(axes));
  bool fits = view_.rank == static_cast<int>(axes.size());
  for (int axis = 0; fits && axis < view_.rank; ++axis) {
    fits = axes[axis].extent == kAny || axes[axis].extent == view_.shape[axis];
  }
  if (!fits) Refuse(name_, " has ", Describe(view_), "; it must be ", Describe(axes));
  if (view_.dtype != dtype)
    Refuse(name_, " is ", NameOf(view_.dtype), "; it must be ", NameOf(dtype));
  for (int axis = 0; axis < view_.rank; ++axis) {
    if (view_.shape[axis] < 0 || view_.shape[axis] > kMaxTokens) {
      Refuse(name_, " has ", Describe(view_), "; an axis must be from 0 to ", kMaxTokens);
    }
    if (stride(axis) < 0) Refuse(name_, " has a negative stride, ", stride(axis));
  }
  if (empty()) return *this;
  const int last = view_.rank - 1;
  if (extent(last) > 1 && stride(last) != 1) {
    Refuse(name_, " has a stride of ", stride(last), " on its last axis; it must be 1");
  }
  if (view_.data == nullptr) Refuse(name_, " has no data");
  if (reinterpret_cast<uintptr_t>(view_.data) % BytesOf(dtype) != 0) {
    Refuse(name_, " is not aligned to its ", BytesOf(dtype), "-byte elements");
  }
  return *this;
}

const Argument& Argument::ExpectWritable() const {
  if (empty()) return *this;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < view_.rank; ++axis) {
    if (extent(axis) > 1) axes.emplace_back(stride(axis), extent(axis));
  }
  std::ranges::sort(axes);
  int64_t span = 1;
  for (const auto& [step, count] : axes) {
    if (step < span) Refuse(name_, " is written to, but its strides make its elements overlap");
    span += step * (count - 1);
  }
  return *this;
}

Argument Argument::Part(int index) const {
  const int axis = view_.rank - 3;
  View part = view_;
  if (!empty()) part.data = static_cast<char*>(part.data) + index * stride(axis) * BytesOf(dtype());
  std::shift_left(part.shape.begin() + axis, part.shape.end(), 1);
  std::shift_left(part.strides.begin() + axis, part.strides.end(), 1);
  --part.rank;
  return {name_, part};
}

Rows Argument::AsRows(int batch, int token, int head) const {
  // The stride of an axis of one element is arbitrary, and must not make the rows look unaligned.
  const auto bytes = [&](int axis) {
    return axis < 0 || extent(axis) <= 1 ? 0 : stride(axis) * BytesOf(dtype());
  };
  return {static_cast<char*>(view_.data), bytes(batch), bytes(token), bytes(head)};
}

}  // namespace weft::attn
