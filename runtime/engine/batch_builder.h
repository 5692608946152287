#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/batch.h"
#include "runtime/engine/sequence.h"

namespace weft {

// Writes sequences into batches in the form that kernels/batch.h asks for. It remembers which of
// the device's slots have been sent their penalty history.
class BatchBuilder {
 public:
  // One sequence's part of a batch.
  struct Part {
    const Sequence& sequence;
    Sequence::Stretch stretch;
    std::span<const int32_t> draft;  // Tokens to feed after the stretch, each with a sample row.
    std::span<const int32_t> pages;  // For every position through the draft's last.
    int32_t slot;
  };

  explicit BatchBuilder(int slots) : has_history_(slots) {}

  // Notes that the slot has gone to another sequence.
  void ResetSlot(int32_t slot) { has_history_[slot] = false; }

  // The length of the penalty history that must go with the sequence's next sample, if any.
  int HistoryToSend(const Sequence& sequence, int32_t slot) const;

  // The sample rows come in this order: the scored ones, the sampled one, and the draft's.
  void Append(const Part& part, Batch& batch);

 private:
  void AppendSampleRow(const Part& part, Batch& batch);

  std::vector<bool> has_history_;  // By slot.
};

// The random bits behind the token at `position`.
uint64_t RandomDraw(uint64_t seed, int choice, int position);

}  // namespace weft
