// Where spans go, and which. docs/tracing.md lists the variables.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

struct TraceSettings {
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  // From `endpoint`, which may be empty, and the OTEL_* variables. Nothing if tracing is off. As
  // OpenTelemetry prescribes, a variable that is wrong gets a warning and is passed over.
  static std::optional<TraceSettings> Read(const std::string& endpoint);

  std::string url;  // Of the very route or method, with http or https.
  bool is_grpc = false;
  Pairs headers;
  std::string ca_file;
  std::string client_cert;
  std::string client_key;
  std::chrono::milliseconds timeout{};

  Pairs resource;
  double share = 1;  // Of the traces, those that are sampled.
  bool follows_parent = true;
  std::chrono::milliseconds delay{};  // Between exports, unless a batch fills up sooner.
  int most_queued = 0;
};

// Gives `text` if it can be an endpoint. An error says what was expected.
absl::StatusOr<std::string> ParseTraceEndpoint(const std::string& text);

}  // namespace weft
