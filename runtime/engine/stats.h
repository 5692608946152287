#pragma once

#include <cstdint>

namespace weft {

// A request with n choices counts n times.
struct EngineStats {
  int running = 0;
  int waiting = 0;
  int paused = 0;              // For want of a reader.
  int64_t waiting_tokens = 0;  // In the prompts of those waiting.
  int used_pages = 0;          // Not those that are only cached.
  int total_pages = 0;
  // Totals since the start.
  int64_t steps = 0;
  int64_t computed_tokens = 0;
  int64_t preemptions = 0;
};

}  // namespace weft
