// Runs one sequence through the CUDA attention with no pipeline, so that a test picks the kernels.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/cuda/attention/attention.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/cuda/find_device.h"

namespace weft::cuda::attention {

struct Problem {
  AttentionShape shape;
  DType dtype = DType::kF16;
  int length = 0;
  int new_tokens = 0;  // The last of the sequence. Only these give results.
  int window = 0;
  bool int8 = false;
  bool normed = false;    // Queries, keys and values.
  bool reshaped = false;  // By query gains, a softcap and sinks.
};

class Sequence {
 public:
  // Makes up the operands.
  explicit Sequence(const Problem& problem);

  // The rows of qkv from the oldest that a new token sees.
  reference::HostMatrix& qkv() { return qkv_; }

  // Each starts from a cache whose pages are shuffled and whose other slots hold NaN.
  reference::HostMatrix Prefill(Context& context, PrefillKernel kernel) const;
  reference::HostMatrix Decode(Context& context, int tokens_a_step) const;

  // The plain result for the last token.
  reference::HostMatrix Reference() const;

 private:
  reference::HostMatrix Run(Context& context, PrefillKernel kernel, int tokens_a_step,
                            bool narrow_only) const;
  AttentionOptions PlainOptions() const;

  Problem problem_;
  int oldest_;
  RotaryTable rotary_;
  NormWeights norm_;
  NormWeights value_norm_;
  std::vector<float> sinks_;
  std::vector<int32_t> pages_;
  reference::HostMatrix qkv_;
};

}  // namespace weft::cuda::attention
