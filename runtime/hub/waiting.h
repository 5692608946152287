#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <thread>

#include "runtime/base/status.h"
#include "runtime/hub/hub.h"

namespace weft::hub {

using Clock = std::chrono::steady_clock;

// No wait goes on for longer than this without a look at HubOptions::is_cancelled.
inline constexpr std::chrono::milliseconds kPollInterval{50};

inline absl::Status CheckCancelled(const HubOptions& options) {
  const bool cancelled = options.is_cancelled && options.is_cancelled();
  return cancelled ? absl::CancelledError("the download was interrupted") : absl::OkStatus();
}

inline absl::Status Sleep(Clock::duration time, const HubOptions& options) {
  const Clock::time_point end = Clock::now() + time;
  while (Clock::now() < end) {
    WEFT_RETURN_IF_ERROR(CheckCancelled(options));
    std::this_thread::sleep_until(std::min(end, Clock::now() + kPollInterval));
  }
  return absl::OkStatus();
}

inline void Warn(const HubOptions& options, const std::string& line) {
  if (options.on_warning) options.on_warning(line);
}

}  // namespace weft::hub
