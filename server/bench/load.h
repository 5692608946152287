#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "server/bench/target.h"
#include "server/bench/workload.h"

namespace weft::bench {

struct Measurements {
  int requests = 0;  // Those that were answered.
  int refused = 0;
  int cut_short = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  double seconds = 0;
  std::vector<double> first_token_ms;
  std::vector<double> token_gap_ms;
  std::vector<double> per_token_ms;
  std::vector<double> request_ms;
};

struct LoadShape {
  int requests = 0;
  int clients = 0;
  // After a stop, only the requests that had ended count, with the time up to the last of them.
  std::stop_token stop;
  // Called at the start, and as each request ends. No two calls overlap.
  std::function<void(int ended)> on_progress;
};

// Sends each request when it is due and a client is free. With a rate, latency counts from when it
// was due, so that a slow server is not spared the load. It stops at an error that is not a
// refusal.
absl::StatusOr<Measurements> RunLoad(Target& target, Workload& workload, const LoadShape& shape);

}  // namespace weft::bench
