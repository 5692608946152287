// Decides what each batch holds. It sees token ids and page ids only: no tensors, threads or
// clocks. It is told when a sequence arrived and how long a step took.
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
// output is the same as without them. drafter.h explains how such batches overlap.
//
// A step's cost follows the running sequences, not the queue or the cache.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/batch.h"
#include "runtime/engine/batch_builder.h"
#include "runtime/engine/drafter.h"
#include "runtime/engine/pace.h"
#include "runtime/engine/scheduler_entry.h"
#include "runtime/engine/scheduler_options.h"
#include "runtime/engine/stats.h"
#include "runtime/kv/shared_cache.h"

namespace weft {

inline constexpr std::chrono::seconds kPriorityStep{30};

class Scheduler {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  explicit Scheduler(const SchedulerOptions& options);

  // Of two that rank alike, the lower id goes first.
  void Add(SequenceId id, SequenceSpec spec, TimePoint arrival);

  // Frees the sequence's slot and pages at once, and no more events name it. False if it had ended.
  bool Cancel(SequenceId id);

  // Makes a sequence wait for something while the others go on. It gets no more rows until each
  // Hold has had its Proceed; those of submitted batches still give events. It keeps its slot and
  // pages unless it is preempted. These three do nothing if the sequence has ended.
  void Hold(SequenceId id);
  void Proceed(SequenceId id);
  // Frees a sequence's slot and pages, for a wait that may be long.
  void Vacate(SequenceId id);

  // Adds an order for each constrained sequence that needs a mask now. Such a sequence samples no
  // token until Steer has brought the answer, and the others go on meanwhile.
  void TakeMaskOrders(std::vector<MaskOrder>& orders);
  // Does nothing if the sequence has ended. Guidance that allows no token ends it, with an event.
  void Steer(SequenceId id, Guidance guidance, std::vector<SequenceEvent>& events);

  // Fills `batch` and adds to `events`. False if there is nothing to compute just now. At most one
  // earlier batch may be incomplete.
  bool Schedule(Batch& batch, std::vector<SequenceEvent>& events);

  // Takes the results of the oldest incomplete batch, and adds to `events`.
  void Complete(std::span<const SampleResult> results, Seconds took,
                std::vector<SequenceEvent>& events);

  int incomplete_batches() const { return static_cast<int>(scheduled_ - totals_.steps); }
  // Whether Schedule and Complete have nothing to do until one of the other functions is called.
  bool idle() const;
  EngineStats stats() const;

 private:
  using Entry = SchedulerEntry;
  using Rank = std::pair<TimePoint, SequenceId>;
  using Entries = std::map<Rank, Entry>;

  // A running sequence's share of the batch being planned.
  struct Chunk {
    Entry* entry = nullptr;
    int wanted = 0;
    int granted = 0;
    Draft draft;
    const Prefix* goal = nullptr;  // Of a prefill.
  };

  // The pages that running sequences have yet to take.
  struct Promises {
    int needed = 0;
    int comfort = 0;  // A newcomer waits for these too, but preempts nobody for them.
  };

  // Whose sample row this is.
  struct Claim {
    SequenceId sequence;
    SequenceEvent::Kind kind;
    int position;
  };

  struct BatchInFlight {
    std::vector<Claim> claims;
    Work work;
    std::vector<std::shared_ptr<const Adapter>> adapters;  // They may outlive their sequences.
  };

  void AdmitWaiting();
  void Promise(const Entry& entry, Promises& promises) const;
  Promises PromisesToRunning() const;
  int Headroom() const;
  void PlanChunks();
  void GrantPrefills();
  bool PlanDrafts();
  void ReservePages();
  void FillBatch(Batch& batch, BatchInFlight& flight, std::vector<SequenceEvent>& events);
  void PreemptLast();
  SequenceEvent Settle(const Claim& claim, const SampleResult& result, Entry& entry);

  // Takes a sequence out of its place, with neither slot nor pages. Empty if it has ended.
  Entries::node_type Extract(SequenceId id);
  // Puts it among the waiting, or the paused if it is held.
  void Enqueue(Entries::node_type node);
  Entry* Find(SequenceId id);
  int available_pages() const { return cache_.pool().available(); }
  int tables() const { return static_cast<int>(options_.layout.tables.size()); }

  const SchedulerOptions options_;
  SharedCache cache_;
  BatchBuilder builder_;
  Pace pace_;
  std::vector<int32_t> free_slots_;

  absl::flat_hash_map<SequenceId, Rank> ranks_;
  Entries running_;  // With a slot, whether held or not.
  Entries waiting_;  // For a slot.
  Entries paused_;   // Held, and with no slot.
  int64_t waiting_tokens_ = 0;
  bool blocked_ = false;  // Whether all the others need room that held sequences have.

  std::array<BatchInFlight, 2> in_flight_;  // By batch number, modulo 2.
  int64_t scheduled_ = 0;
  EngineStats totals_;

  // Kept between steps only for their memory.
  std::vector<Chunk> chunks_;  // In the order of `running_`.
  std::vector<Chunk*> prefills_;
  absl::flat_hash_map<const Prefix*, Chunk*> leaders_;  // By goal.
};

}  // namespace weft
