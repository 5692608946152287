#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "runtime/engine/drafter.h"
#include "runtime/engine/sequence.h"
#include "runtime/engine/steering.h"
#include "runtime/kv/sequence_cache.h"

namespace weft {

// A sequence, with all that the scheduler has given it.
struct SchedulerEntry {
  SchedulerEntry(SequenceSpec spec, SharedCache& shared)
      : sequence(std::move(spec)), cache(shared, sequence.spec().salt, sequence.prompt_length()) {}

  // The positions that it could compute now.
  int Wanted() const;
  // The rows that must come before those in a batch.
  int RowsToReplay() const { return cache.RowsToReplay(sequence.position()); }
  // How many more pages it takes to get through its backlog.
  int PagesForBacklog() const {
    return cache.PagesToReach(sequence.position() + sequence.backlog());
  }
  // What it would like beyond those: room for that many more tokens, if it may have so many, and to
  // leave the snapshot that it starts from to others.
  int PagesForComfort(int headroom) const;
  // The next place where a sequence with the same tokens could take up its work; null if none.
  const Prefix* NextGoal() const { return cache.NextGoal(sequence.position(), skippable()); }

  void PublishPages();
  void AdoptCachedPages();
  // Whatever the cache loses of them before the sequence runs again is computed again.
  void ReleasePages();
  // Whether the newest token was guessed, so that the batch's next row counts too.
  bool ConfirmGuess();

  Sequence sequence;
  SequenceCache cache;
  Drafter drafter;
  std::optional<Steering> steering;  // Set if it has a constraint.
  int32_t slot = kNone;              // Set while it is running.
  int holds = 0;

 private:
  int skippable() const { return static_cast<int>(sequence.skippable_tokens().size()); }
  int scheduled() const { return static_cast<int>(sequence.scheduled_tokens().size()); }
};

}  // namespace weft
