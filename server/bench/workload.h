#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string>

#include "server/bench/target.h"

namespace weft::bench {

// Both ends are included.
struct Range {
  int low = 128;
  int high = 128;
};

enum class PromptKind { kTokens, kText, kChat };

struct WorkloadOptions {
  Range input_tokens;
  Range output_tokens;
  int shared_prefix = 0;  // Comes before the input tokens.
  PromptKind kind = PromptKind::kTokens;
  std::optional<double> rate;  // Requests a second.
  uint64_t seed = 0;
};

// The requests of a run, and the gaps between their arrivals. The seed fixes both.
class Workload {
 public:
  Workload(const WorkloadOptions& options, int vocabulary);

  Job NextJob();
  // In seconds. Unset if there is no rate.
  std::optional<double> NextGap();

 private:
  int Draw(Range range) { return range.low + random_() % (range.high - range.low + 1); }
  void AppendTokens(int count, TokenIds& ids);

  const WorkloadOptions options_;
  const int vocabulary_;
  // Otherwise a second run with the same seed would measure the server's cache.
  const std::string salt_ = std::to_string(std::random_device()());
  std::mt19937_64 random_;
  std::mt19937_64 arrivals_;  // Apart, so that the rate does not change the prompts.
  TokenIds prefix_;
};

}  // namespace weft::bench
