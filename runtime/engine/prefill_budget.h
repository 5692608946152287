#pragma once

#include "runtime/engine/pace.h"
#include "runtime/engine/scheduler_options.h"

namespace weft {

// Shares out what one batch has left for prompts: its free rows, and the work that there is time
// for.
class PrefillBudget {
 public:
  // `streams` is the rows of the sequences that are decoding.
  PrefillBudget(const SchedulerOptions& options, const Pace& pace, const Work& streams);

  // Grants up to `wanted` rows from `position` on, out of `share` of what is left. A chunk that is
  // cut short ends with a page if it can, so that all of it can be shared. One that `must_move`
  // gets a few rows even if there is no time for them.
  int Grant(int position, int wanted, double share, bool must_move);

 private:
  int free_rows_;
  Work work_;
  int least_rows_ = 0;
};

}  // namespace weft
