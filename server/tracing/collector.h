#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "server/tracing/settings.h"

namespace weft {

// Sends one serialized export request, and waits for the answer. It asks `gives_up` at least once a
// second.
absl::Status SendToCollector(const TraceSettings& settings, const std::string& message,
                             std::function<bool()> gives_up);

}  // namespace weft
