// What a back end says about itself, so that nothing above it has to know which device it is.
#pragma once

#include <cstddef>

#include "kernels/tensor.h"

namespace weft {

struct Traits {
  DType activations = DType::kF32;
  // Whether float weights, and the KV cache, are held in the activations' type. If not, weights
  // keep their own type, and the cache may be of either 16-bit type.
  bool has_one_float_type = false;
  // Whether a model that is quantized at load should have its head quantized too.
  bool prefers_int8_head = false;

  // A step of this size keeps the device busy.
  int batch_tokens = 0;
  int batch_sequences = 0;
  // Up to about so many rows, a step mostly waits for the weights.
  int cheap_rows = 0;
  // So many rows of logits hide the reading of the head behind its arithmetic. More would only take
  // memory, and a row can take a megabyte.
  int head_rows = 0;
  // So many tokens reach the kernels that a step may choose from, and take little of a start-up.
  int proof_tokens = 0;

  // Whether the rest of the machine lives in the same memory.
  bool shares_memory = false;
  // What the back end may still allocate for itself once its steps are recorded.
  size_t reserved_bytes = 0;
};

}  // namespace weft
