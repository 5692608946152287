#pragma once

#include "kernels/batch.h"
#include "runtime/kv/cache_layout.h"

namespace weft {

struct SchedulerOptions {
  BatchLimits limits;  // With a token in each batch for every sequence.
  int pages = 0;       // At least layout.LeastPagesFor(limits.context).
  CacheLayout layout;
  int draft_tokens = 0;  // The most for one sequence in one batch.
  int cheap_rows = 0;    // A batch of so many takes little longer than one of a single row.
  // Whether the start of a prompt may fill a batch, however long that holds up running streams.
  bool fill_batches = false;
  int vocabulary = 0;  // What a mask covers.
};

}  // namespace weft
