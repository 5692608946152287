// Decides what each batch holds. It sees token ids and page ids only: no tensors, threads or
// clocks.
//
// Sequences are ranked by arrival, each step of priority counting as kPriorityStep of it, so one
// that has waited long enough outranks any newcomer. Every running sequence that is decoding gets a
// token in every batch, and prefills share the rest. When slots or pages run out, the lowest ranked
// gives up its own. The highest ranked always fits, so every sequence ends.
//
// A batch may be scheduled while the one before it is still running. Batches run in order, which
// lets the next one reuse a freed page or slot, and read a page that this one fills.
//
// A batch with rows to spare also verifies drafts: guesses at what its sequences will sample. Each
// guessed token gets a row, whose sample counts only if every guess before it was right. So the
// output is the same as without them. A batch with drafts overlaps no other.
//
// A step's cost follows the running sequences, not the queue or the cache.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "kernels/batch.h"
#include "runtime/engine/sequence.h"
#include "runtime/engine/stats.h"
#include "runtime/kv/page_pool.h"

namespace weft {

using SequenceId = uint64_t;

inline constexpr std::chrono::seconds kPriorityStep{30};

struct SequenceEvent {
  enum class Kind { kStarted, kScored, kSampled };

  SequenceId sequence = 0;
  Kind kind = Kind::kStarted;
  FinishReason finish = FinishReason::kNotFinished;  // If set, this is the sequence's last event.
  int cached_tokens = 0;                             // So far.
  SampleResult result;
};

struct SchedulerOptions {
  BatchLimits limits;      // With a token in each batch for every sequence.
  int pages = 0;           // Enough for one whole context.
  int doubling_depth = 0;  // See PrefillBudget.
  int draft_tokens = 0;    // The most for one sequence in one batch.
  int cheap_rows = 0;      // A batch of so many takes little longer than one of a single row.
};

class Scheduler {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  explicit Scheduler(const SchedulerOptions& options);

  // Of two that rank alike, the lower id goes first.
  void Add(SequenceId id, SequenceSpec spec, TimePoint arrival);

  // Each of these frees the sequence's slot and pages at once, and does nothing if it has ended.
  // After Cancel no more events name it. After Pause only those of submitted batches do.
  void Cancel(SequenceId id);
  void Pause(SequenceId id);

  void Unpause(SequenceId id);

  // Fills `batch` and adds to `events`. False if there is nothing to compute just now. At most one
  // earlier batch may be incomplete.
  bool Schedule(Batch& batch, std::vector<SequenceEvent>& events);

  // Takes the results of the oldest incomplete batch, and adds to `events`.
  void Complete(std::span<const SampleResult> results, std::vector<SequenceEvent>& events);

  int incomplete_batches() const { return static_cast<int>(scheduled_ - completed_); }
  bool idle() const { return running_.empty() && waiting_.empty() && incomplete_batches() == 0; }
  EngineStats stats() const;

 private:
  using Rank = std::pair<TimePoint, SequenceId>;
  using Sequences = std::map<Rank, Sequence>;

  // A running sequence's share of the batch being planned.
  struct Chunk {
    Sequence* sequence;
    int wanted;
    int granted;
  };

  // Whose sample row this is.
  struct Claim {
    SequenceId sequence;
    SequenceEvent::Kind kind;
    bool is_draft;
  };

  void AdmitWaiting();
  void PlanChunks();
  void GrantPrefills(int tokens);
  int PlanDrafts();
  void FillBatch(Batch& batch, std::vector<SequenceEvent>& events);
  void PreemptLast();

  // Takes a sequence out of its place, with neither slot nor pages. Empty if it has ended.
  Sequences::node_type Extract(SequenceId id);
  void Enqueue(Sequences::node_type node);
  Sequence* Find(SequenceId id);

  const SchedulerOptions options_;
  PagePool pool_;
  std::vector<int32_t> free_slots_;
  absl::flat_hash_map<SequenceId, Rank> ranks_;
  Sequences running_;
  Sequences waiting_;
  Sequences paused_;
  int64_t waiting_tokens_ = 0;

  std::array<std::vector<Claim>, 2> claims_;  // By batch number, modulo 2.
  int64_t scheduled_ = 0;
  int64_t completed_ = 0;
  int64_t computed_tokens_ = 0;
  int64_t preemptions_ = 0;
  int64_t draft_tokens_ = 0;
  int64_t accepted_draft_tokens_ = 0;
  bool verifying_ = false;  // Whether the incomplete batch has drafts.

  // Kept between steps only for their memory.
  std::vector<Chunk> chunks_;  // In the order of `running_`.
  std::vector<Chunk*> prefills_;
  absl::flat_hash_set<PageKey> pages_under_way_;
};

}  // namespace weft
