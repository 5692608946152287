#pragma once

#include <weft/attention.h>

#include <string>
#include <vector>

#include "kernels/attention/problem.h"

namespace weft::attn {

// A view and the name that errors call it by. The checks throw a Refusal.
class Argument {
 public:
  static constexpr int64_t kAny = -1;

  struct Axis {
    const char* name;
    int64_t extent = kAny;
  };

  Argument(std::string name, const View& view) : name_(std::move(name)), view_(view) {}

  const std::string& name() const { return name_; }
  DType dtype() const { return view_.dtype; }
  int extent(int axis) const { return static_cast<int>(view_.shape[axis]); }
  int64_t stride(int axis) const { return view_.strides[axis]; }
  const int32_t* integers() const { return static_cast<const int32_t*>(view_.data); }

  // Checks the type, the shape, the strides and the address. The last axis must be contiguous.
  const Argument& Expect(DType dtype, const std::vector<Axis>& axes) const;
  // Checks, after Expect(), that no two elements share an address.
  const Argument& ExpectWritable() const;

  // One of the things packed along the third axis from the end.
  Argument Part(int index) const;
  // Takes the numbers of the axes, or -1 for one that this view lacks.
  Rows AsRows(int batch, int token, int head) const;
  // Of [batch, token, head, channel], or the same with no batch.
  Rows AsRows() const { return AsRows(view_.rank - 4, view_.rank - 3, view_.rank - 2); }

 private:
  bool empty() const;

  std::string name_;
  View view_;
};

const char* NameOf(DType dtype);

}  // namespace weft::attn
