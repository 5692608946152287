#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "runtime/engine/scheduler.h"

namespace weft {

// Carries one request's events from the engine's thread to its reader. It never holds more than an
// event for each token that the request may have. Thread-safe.
class Outbox {
 public:
  using Clock = std::chrono::steady_clock;

  struct Times {
    std::optional<Clock::time_point> started;
    std::optional<Clock::time_point> first_token;
  };

  // `wake` is called when there is something new to take.
  explicit Outbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  // For the engine.
  void Put(const SequenceEvent& event, Clock::time_point now);
  void Fail(absl::Status error);
  void WakeIfNews();

  // For the reader. Replaces `events` with those that have come. An error is the end, and comes
  // after them.
  absl::Status Take(std::vector<SequenceEvent>& events);
  Times times() const;
  // Once this returns, `wake` is not running and is never called again.
  void StopWaking();

 private:
  mutable std::mutex mutex_;
  std::vector<SequenceEvent> events_;
  absl::Status error_;
  Times times_;
  bool has_news_ = false;

  // Apart from `mutex_`, so that a reader never waits for `wake_` in order to Take.
  std::mutex wake_mutex_;
  std::function<void()> wake_;
};

}  // namespace weft
