#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "runtime/generator/request.h"
#include "server/metrics/metrics.h"

namespace weft {

inline constexpr size_t kMaxRequestIdBytes = 256;

// For a request that came with none.
std::string MakeRequestId();

// What a protocol knows of a request beside its content.
struct RequestHeader {
  std::string_view protocol;  // A literal: "grpc", "kserve", "openai" or "anthropic".
  std::string_view method;    // A literal.
  std::string id;             // The client's, or empty.
  std::string traceparent;    // As the client sent it.
  size_t bytes = 0;           // The request's size on the wire.
  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();
};

// One request's share of the metrics, and its line in the log. That line never holds the request's
// text, nor a status message, which may quote the text.
class RequestRecord {
 public:
  explicit RequestRecord(RequestHeader header);

  const RequestHeader& header() const { return header_; }
  const std::string& id() const { return header_.id; }
  size_t bytes() const { return header_.bytes; }
  std::chrono::steady_clock::time_point arrival() const { return header_.arrival; }
  absl::Status CheckId() const;

  // The generator has taken the request.
  void Begin(int choices, std::optional<int> max_tokens);
  void Observe(Metrics& metrics, const Chunk& chunk);
  // These are for its end.
  void Count(Metrics& metrics, absl::StatusCode code, const RequestSummary& summary) const;
  void WriteToLog(absl::StatusCode code, const RequestSummary& summary) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct ChoiceProgress {
    std::optional<Clock::time_point> last_output;
    int tokens = 0;
  };

  Clock::duration age() const { return Clock::now() - header_.arrival; }

  RequestHeader header_;
  std::vector<ChoiceProgress> choices_;  // Empty until Begin.
  std::optional<int> max_tokens_;
  bool has_output_ = false;
  int unfinished_choices_ = 0;
};

}  // namespace weft
