#pragma once

#include <vector>

#include "kernels/backend.h"
#include "kernels/check.h"
#include "runtime/engine/scheduler.h"

namespace weft {

// One turn of the engine's loop, with no thread, so that a test decides when requests come and go,
// and how long a step seems to take.
inline std::vector<SequenceEvent> Drive(Scheduler& scheduler, Pipeline& pipeline,
                                        Seconds took = {}) {
  Batch batch;
  std::vector<SequenceEvent> events;
  const bool scheduled = scheduler.Schedule(batch, events);
  if (scheduled) pipeline.Submit(batch);
  const int in_flight = scheduler.incomplete_batches();
  if (in_flight == pipeline.depth() || (!scheduled && in_flight > 0)) {
    const auto results = pipeline.Wait();
    WEFT_CHECK(results.has_value());
    scheduler.Complete(*results, took, events);
  }
  return events;
}

}  // namespace weft
