#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "runtime/generator/request.h"
#include "server/service/request_record.h"
#include "server/tracing/span.h"

namespace weft {

// One request's span, under OpenTelemetry's names for generative AI and vLLM's for its times. Of
// what the client wrote, it takes only numbers and the request's id.
class SpanBuilder {
 public:
  void Begin(const GenerateRequest& request);
  void Observe(const Chunk& chunk);
  // Call it once.
  Span End(const RequestHeader& header, absl::StatusCode code, const RequestSummary& summary);

 private:
  std::string_view operation_ = "text_completion";
  std::string model_;  // Only one that the server has.
  Span span_;
};

}  // namespace weft
