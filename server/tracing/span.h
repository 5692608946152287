#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/log/log.h"

namespace weft {

// The caller's span, from a `traceparent` header of W3C Trace Context.
struct TraceParent {
  static constexpr size_t kHeaderBytes = 55;  // A later version may add more.

  // Nothing if it is not valid.
  static std::optional<TraceParent> Parse(std::string_view header);

  std::string trace_id;  // 16 bytes.
  std::string span_id;   // 8 bytes.
  bool is_sampled = false;
};

// A request that has just ended.
struct Span {
  std::string name;
  std::optional<TraceParent> parent;
  std::chrono::steady_clock::duration duration{};
  bool has_failed = false;
  Fields attributes;
  std::vector<std::string_view> finish_reasons;  // Literals.
};

}  // namespace weft
