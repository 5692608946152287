// A Batch as kernels see it.
#pragma once

#include <cstdint>

#include "kernels/batch.h"

namespace weft::cuda {

// The real counts. A recorded step is replayed with more rows than these.
struct BatchCounts {
  int32_t tokens = 0;
  int32_t samples = 0;
};

// Pointers into device memory. All but the two history arrays are the same whenever Step::tokens()
// and Step::samples() are, so a recorded kernel may keep them. The const arrays arrive before the
// step's first kernel starts, and may be read ahead of AwaitEarlierKernels().
struct DeviceBatch {
  const BatchCounts* counts = nullptr;
  const int32_t* tokens = nullptr;     // [Step::tokens()]; added rows hold token 0.
  const SampleRow* samples = nullptr;  // [Step::samples()]; added ones name row 0.
  const LogitBias* biases = nullptr;   // Indexed by SampleRow::first_bias.
  const uint32_t* masks = nullptr;     // Indexed by SampleRow::mask.
  const SlotHistory* slot_histories = nullptr;
  const int32_t* history = nullptr;

  int32_t* last_sampled = nullptr;  // [BatchLimits::slots()], kept from step to step.
  SampleResult* results = nullptr;  // [BatchCounts::samples]
};

}  // namespace weft::cuda
