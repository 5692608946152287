// Prometheus metrics, under vLLM's names. docs/metrics.md lists them.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"

namespace weft {

// Gives `text` if a metric's name may start with it. An error says what was expected.
absl::StatusOr<std::string> ParseMetricsPrefix(const std::string& text);

// What a request asked for and got, beside its RequestSummary.
struct RequestShape {
  int choices = 0;
  std::optional<int> max_tokens;
  int longest_choice = 0;  // In tokens.
};

// Thread-safe. No label takes its value from a request for text.
class Metrics {
 public:
  using Seconds = std::chrono::duration<double>;

  Metrics(const std::string& prefix, const std::string& version, const ModelInfo& model);
  ~Metrics();

  void ObserveFirstToken(Seconds since_arrival);
  void ObserveTokenGap(Seconds gap);
  void CountFinishedChoices(FinishReason reason, int choices);
  // `protocol` is a literal.
  void CountRequest(std::string_view protocol, absl::StatusCode code);
  // For a request that ended before the generator took it.
  void CountRefusal(absl::StatusCode code);
  void ObserveSuccess(const RequestSummary& summary, const RequestShape& shape, Seconds total);
  void SetDroppedSpans(int64_t total);
  void SetReloadFailures(bool tls, bool api_keys);

  // Gives Prometheus's text format.
  std::string Scrape(const GeneratorStats& stats, const AdapterSet& adapters);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace weft
