#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace weft {

// A histogram that is cheap to copy. A value counts under the first bound that it does not pass.
template <const auto& kUpperBounds>
struct Tally {
  static constexpr const auto& kBounds = kUpperBounds;

  void Add(double value) {
    ++counts[std::ranges::lower_bound(kBounds, value) - kBounds.begin()];
    sum += value;
  }

  std::array<int64_t, kUpperBounds.size() + 1> counts{};
  double sum = 0;
};

inline constexpr auto kStepSecondsBounds = std::to_array<double>(
    {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30});
inline constexpr auto kStepTokensBounds =
    std::to_array<double>({1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384});

struct StepTallies {
  // Until a step's results, from those of the step before or from the end of an idle time.
  Tally<kStepSecondsBounds> seconds;
  Tally<kStepTokensBounds> tokens;
};

// A request with n choices counts n times.
struct EngineStats {
  int running = 0;
  int waiting = 0;
  int paused = 0;              // For want of a reader.
  int64_t waiting_tokens = 0;  // In the prompts of those waiting.
  int used_pages = 0;          // Not those that are only cached.
  int total_pages = 0;
  int snapshots = 0;  // Of recurrent state, in the shared cache.
  // Totals since the start.
  int64_t steps = 0;
  int64_t computed_tokens = 0;
  int64_t preemptions = 0;
  int64_t draft_tokens = 0;
  int64_t accepted_draft_tokens = 0;
  int64_t non_finite_rows = 0;  // Rows of logits, each of which failed its sequence.
};

}  // namespace weft
