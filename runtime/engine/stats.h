#pragma once

#include <cstdint>

namespace weft {

// A snapshot taken after a step. A request with n choices counts n times.
struct EngineStats {
  int running = 0;
  int waiting = 0;
  int used_pages = 0;
  int total_pages = 0;
  // Totals since the start.
  int64_t steps = 0;
  int64_t prompt_tokens = 0;  // Recomputing after a preemption does not count again.
  int64_t generated_tokens = 0;
  int64_t preemptions = 0;
};

}  // namespace weft
