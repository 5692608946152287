// Prometheus metrics, under vLLM's names. docs/metrics.md lists them.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "runtime/generator/generator.h"

namespace weft {

// Thread-safe. No label takes its value from a request.
class Metrics {
 public:
  using Seconds = std::chrono::duration<double>;

  Metrics(const std::string& model_name, const GeneratorStats& stats);
  ~Metrics();

  void ObserveFirstToken(Seconds since_arrival);
  void ObserveTokenGap(Seconds gap);
  void CountFinishedChoices(FinishReason reason, int choices);
  void CountRequest(absl::StatusCode code);
  void ObserveSuccess(const RequestSummary& summary, int choices, Seconds total);

  // Gives Prometheus's text format.
  std::string Scrape(const GeneratorStats& stats);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace weft
