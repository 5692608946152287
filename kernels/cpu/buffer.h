#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/memory.h"

namespace weft::cpu {

class HostBuffer final : public Buffer {
 public:
  HostBuffer(Allocator& allocator, DType dtype, int rows, int columns) {
    // An odd number of cache lines, so that a column's rows fall in different cache sets.
    const size_t row_bytes = (CeilDiv(columns * SizeOf(dtype), size_t{64}) | 1) * 64;
    memory_ = allocator.Dense(rows * row_bytes, "activations");
    tensor_ = {memory_.as<void>(), dtype, rows, columns,
               static_cast<int64_t>(row_bytes / SizeOf(dtype))};
  }

  size_t bytes() const override { return memory_.bytes(); }
  Tensor tensor() const override { return tensor_; }

 private:
  Memory memory_;
  Tensor tensor_;
};

}  // namespace weft::cpu
