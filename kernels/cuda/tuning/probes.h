// Small kernels that set a trial up and sum up its result. All take kProbeThreads.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/context.h"
#include "kernels/tensor.h"

namespace weft::cuda {

inline constexpr int kProbeThreads = 256;

// Fills a tensor with values in [-1, 1] that look random, and depend on their places alone. The
// grid is the rows.
Kernel<Tensor> ScrambleKernel();

// Adds a hash of each value and its place to `sum`. A change to one value always changes the sum.
// The grid is the rows.
struct DigestParams {
  Tensor tensor;
  uint64_t* sum = nullptr;
};
Kernel<DigestParams> DigestKernel();

// Reads zeros, a sector for each thread, which pushes other things out of L2 and leaves it clean.
struct SweepParams {
  struct alignas(32) Sector {
    uint32_t first_word;
  };
  Sector* zeros = nullptr;
};
Kernel<SweepParams> SweepKernel();

}  // namespace weft::cuda
