#pragma once

#include <cstdint>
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

// Sends each request when it is due and a client is free. With a rate, latency counts from when it
// was due, so that a slow server is not spared the load. It stops at an error that is not a
// refusal.
absl::StatusOr<Measurements> RunLoad(Target& target, Workload& workload, int requests, int clients);

}  // namespace weft::bench
