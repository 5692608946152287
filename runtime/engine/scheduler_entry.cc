#include "runtime/engine/scheduler_entry.h"

#include <algorithm>

namespace weft {

int SchedulerEntry::Wanted() const {
  if (holds > 0) return 0;
  // The backlog's last position samples.
  return std::max(0, sequence.backlog() - (steering && !steering->is_ready() ? 1 : 0));
}

int SchedulerEntry::PagesForComfort(int headroom) const {
  if (headroom == 0) return 0;
  const int end = sequence.position() + sequence.backlog();
  const int more = std::clamp(sequence.spec().max_tokens - sequence.outputs() - 1, 0, headroom);
  return cache.PagesToReach(end + more) - cache.PagesToReach(end) + cache.PagesToKeepSnapshot();
}

void SchedulerEntry::PublishPages() {
  cache.Trace(sequence.tokens());
  cache.Publish(scheduled());
}

void SchedulerEntry::AdoptCachedPages() {
  if (sequence.backlog() > 1) sequence.SkipTo(cache.Adopt(sequence.position(), skippable()));
}

void SchedulerEntry::ReleasePages() {
  drafter.Discard();
  cache.Trace(sequence.tokens());
  cache.Leave(scheduled());
  sequence.Rewind();
}

bool SchedulerEntry::ConfirmGuess() {
  const bool right = drafter.Confirm(sequence.tokens().back());
  if (right) {
    sequence.OnGuessedRight();
  } else {
    cache.ShrinkTo(sequence.position() + drafter.open_guesses());
  }
  return right;
}

}  // namespace weft
