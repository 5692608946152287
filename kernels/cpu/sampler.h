#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/machine.h"

namespace weft::cpu {

// Follows the rule in kernels/batch.h, a row to a thread, and holds the slots.
class Sampler {
 public:
  Sampler(Machine& machine, const PipelineShape& shape);

  int32_t last_sampled(int32_t slot) const;

  void ReplaceHistories(const Batch& batch);

  // Row i of `logits` gives results[first_sample + i].
  void Sample(const Batch& batch, Tensor logits, int first_sample, std::span<SampleResult> results);

 private:
  struct History {
    // For each token: 1 if it is in the prompt, plus 2 for each time in the output.
    uint32_t* marks;
    int32_t* marked;  // The tokens whose mark is not 0.
    int marked_count;
  };

  History& HistoryOf(int32_t slot);
  void Mark(History& history, int32_t token, bool is_output) const;
  void SampleOne(const Batch& batch, const SampleRow& row, const float* raw, int thread,
                 SampleResult& result);

  Machine& machine_;
  int vocabulary_;
  Memory history_memory_;
  Memory scratch_;
  std::vector<History> histories_;  // Of the slots that are not spare.
  std::vector<int32_t> last_sampled_;
};

}  // namespace weft::cpu
