// A linear layer as a checkpoint has it: its form, and which tensors hold it.
#pragma once

#include <algorithm>

#include "runtime/checkpoint/quantization_config.h"
#include "runtime/checkpoint/selection.h"
#include "runtime/checkpoint/tensor_file.h"

namespace weft {

struct StoredLinear {
  int inputs = 0;
  int outputs = 0;
  bool biased = false;  // If not, a `bias` must be all zeros, as AutoGPTQ's are.
  // If not 0, this is so many layers of one form, and each tensor's first axis runs over them.
  int stack = 0;
  bool input_first = false;  // Float weights are [inputs, outputs].
  Selection selection;       // Of the outputs, once they are read.

  WeightFormat format = WeightFormat::kFloat;
  DType dtype = DType::kF32;  // Of float weights.
  int bits = 0;               // Of quantized ones, as are the next three.
  int groups = 0;
  int group_size = 0;         // 0 if only `group_of_input` tells.
  int outputs_per_scale = 1;  // More only in FP8.

  const StoredTensor* weights = nullptr;
  const StoredTensor* scales = nullptr;
  const StoredTensor* zeros = nullptr;
  const StoredTensor* group_of_input = nullptr;
  const StoredTensor* multiplier = nullptr;  // One number for all the weights, as is the next.
  const StoredTensor* divisor = nullptr;
  const StoredTensor* bias = nullptr;

  int count() const { return std::max(stack, 1); }
  int kept_outputs() const { return selection.OutputsFrom(outputs); }
};

}  // namespace weft
