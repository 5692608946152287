#pragma once

#include <cstdint>

namespace weft {

// A request with n choices counts n times.
struct EngineStats {
  int running = 0;
  int waiting = 0;
  int used_pages = 0;
  int total_pages = 0;
  // Totals since the start.
  int64_t steps = 0;
  int64_t preemptions = 0;
};

}  // namespace weft
