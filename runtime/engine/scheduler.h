// Decides what each batch holds. It sees token ids and page ids only: no tensors, threads or
// clocks.
//
// Sequences run in order of arrival. Older ones are thus decoding by the time a newer one prefills,
// so each gets its token at every step, and the prefill takes what is left of the batch. When pages
// run out the newest sequence gives up its own and is computed again later. The oldest always fits,
// so every sequence ends.
//
// A batch may be scheduled while the one before it is still running. Batches run in order, which
// lets a page or a slot be reused as soon as it is freed.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "kernels/batch.h"
#include "runtime/engine/sequence.h"
#include "runtime/engine/stats.h"
#include "runtime/kv/page_pool.h"

namespace weft {

using SequenceId = uint64_t;

struct SequenceEvent {
  enum class Kind { kStarted, kScored, kSampled };

  SequenceId sequence = 0;
  Kind kind = Kind::kStarted;
  FinishReason finish = FinishReason::kNotFinished;  // If set, this is the sequence's last event.
  SampleResult result;
};

class Scheduler {
 public:
  // Requires pages for one whole context, and a token in each batch for every sequence.
  Scheduler(const BatchLimits& limits, int pages);

  // Ids rise in order of arrival.
  void Add(SequenceId id, SequenceSpec spec);

  // Frees the sequence's pages at once, and no more events name it. It may have ended already.
  void Cancel(SequenceId id);

  // Fills `batch` and adds to `events`. False if there is nothing to compute until a batch
  // completes or a sequence arrives. At most one earlier batch may be incomplete.
  bool Schedule(Batch& batch, std::vector<SequenceEvent>& events);

  // Takes the results of the oldest incomplete batch, and adds to `events`.
  void Complete(std::span<const SampleResult> results, std::vector<SequenceEvent>& events);

  int incomplete_batches() const { return static_cast<int>(scheduled_ - completed_); }
  bool idle() const { return running_.empty() && waiting_.empty() && incomplete_batches() == 0; }
  EngineStats stats() const;

 private:
  using Sequences = std::map<SequenceId, Sequence>;

  // Whose sample row this is.
  struct Claim {
    SequenceId sequence;
    SequenceEvent::Kind kind;
  };

  void ContinueRunning(Batch& batch);
  void AdmitWaiting(Batch& batch, std::vector<SequenceEvent>& events);
  int ChunkThatFits(const Sequence& sequence, const Batch& batch) const;
  void Append(Sequences::value_type& entry, int count, Batch& batch);
  void PreemptNewest();
  Sequence* Find(SequenceId id);

  const BatchLimits limits_;
  PagePool pool_;
  std::vector<int32_t> free_slots_;
  Sequences running_;  // Each is older than all that are waiting.
  Sequences waiting_;
  std::array<std::vector<Claim>, 2> claims_;  // By batch number, modulo 2.
  int64_t scheduled_ = 0;
  int64_t completed_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace weft
