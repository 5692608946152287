#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/batch.h"
#include "runtime/engine/drafter.h"
#include "runtime/engine/sequence.h"

namespace weft {

// Writes sequences' rows into batches in the form that kernels/batch.h asks for. It remembers what
// each of the device's slots holds.
class BatchBuilder {
 public:
  // One sequence's part of a batch.
  struct Part {
    const Sequence& sequence;
    int replayed;  // Rows before the stretch that are computed again, and sample nothing.
    Sequence::Stretch stretch;
    Draft draft;
    int32_t slot;
    std::span<const uint32_t> masks;  // None, or one for the sampled row and each of the draft's.
  };

  explicit BatchBuilder(int slots) : slots_(slots) {}

  // Notes that the slot has gone to another sequence.
  void ResetSlot(int32_t slot) { slots_[slot] = {}; }

  // The length of the penalty history that must go with the sequence's next sample, if any.
  int HistoryToSend(const Sequence& sequence, int32_t slot) const;

  // The sample rows come in this order: the scored ones, the sampled one, and the draft's.
  void Append(const Part& part, Batch& batch);

 private:
  struct Slot {
    bool has_history = false;
    // Where its sequence's latest draft began. Each row of that left its token in a spare slot.
    int draft_position = 0;
    int32_t first_spare = kNone;
  };

  // The token at `position`, or the name of the slot that will have it.
  int32_t TokenAt(const Part& part, int position) const;
  void AppendSampleRow(const Part& part, Batch& batch);
  void AppendDraft(const Part& part, Batch& batch);
  static void AppendMasks(const Part& part, Batch& batch);

  std::vector<Slot> slots_;
};

// The random bits behind the token at `position`.
uint64_t RandomDraw(uint64_t seed, int choice, int position);

}  // namespace weft
