// Step::Sample, and the slots' penalty state.
#pragma once

#include <cstddef>

#include "kernels/batch.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/device_batch.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/tensor.h"

namespace weft::cuda {

class Sampler {
 public:
  Sampler(Context& context, const BatchLimits& limits, int vocabulary);

  // Applies the first `count` of the batch's slot histories.
  void ReplaceHistories(const DeviceBatch& batch, int count);

  // Rows from BatchCounts::samples on do nothing.
  void Sample(const DeviceBatch& batch, Tensor logits, int first_sample);

 private:
  Context& context_;
  int vocabulary_;
  Memory uses_;
};

}  // namespace weft::cuda
