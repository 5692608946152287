// The kernel for wide tiles on sm_90a.
#pragma once

#include <cstddef>

#include "kernels/cuda/attention/layout.h"

namespace weft::cuda::attention {

// A head of 256 leaves no registers for the queries, and 80 and 96 do not fill their swizzled
// lines.
constexpr bool HasWgmmaKernel(int head_size) { return head_size == 64 || head_size == 128; }

// The grid has a block for each (item, head).
struct WgmmaKernel {
  Kernel<Params> kernel;
  int threads = 0;
  size_t shared_bytes = 0;
};

WgmmaKernel WgmmaAttendKernel(DType dtype, int head_size);

}  // namespace weft::cuda::attention
