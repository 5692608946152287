#pragma once

#include "kernels/check.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"

namespace weft::cpu {

// What every part of one back end works with.
struct Machine {
  const Kernels& kernels;
  ThreadPool pool;
  Allocator allocator;

  bool failed() const { return allocator.failure().has_value(); }
};

inline float* RowOf(const Tensor& tensor, int row) {
  WEFT_CHECK(tensor.dtype == DType::kF32 && row >= 0 && row < tensor.rows);
  return static_cast<float*>(tensor.data) + row * tensor.stride;
}

// How many rows of light work are worth handing to a thread.
inline int RowsPerTask(int columns) { return CeilDiv(8192, columns); }

}  // namespace weft::cpu
