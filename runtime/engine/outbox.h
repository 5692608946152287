#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "runtime/engine/sequence_spec.h"
#include "runtime/engine/unread_events.h"

namespace weft {

// Carries one request's events from the engine's thread to its reader. It is the only place where
// they wait. When the reader falls behind, the engine pauses the request, so it holds little more
// than kCapacity. Thread-safe.
class Outbox {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr size_t kCapacity = 1024;

  struct Contents {
    std::vector<SequenceEvent> events;
    bool paused = false;  // The reader must unpause the request.
    absl::Status error;   // The end, which comes after the events.
  };

  struct Times {
    std::optional<Clock::time_point> started;
    std::optional<Clock::time_point> first_token;
  };

  // `wake` is called when there is something new to take.
  explicit Outbox(std::function<void()> wake,
                  std::shared_ptr<UnreadEvents> unread = std::make_shared<UnreadEvents>())
      : unread_(std::move(unread)), wake_(std::move(wake)) {}
  ~Outbox() { unread_->count -= contents_.events.size(); }

  // For the engine.
  // If it is full, or those that share its reader are, notes that the engine is about to pause the
  // request.
  bool PauseIfFull();
  void Put(const SequenceEvent& event, Clock::time_point now);
  void Fail(absl::Status error);
  void WakeIfNews();

  // For the reader. Replaces `contents` with what has come, reusing its memory.
  void Take(Contents& contents);
  Times times() const;
  // Once this returns, `wake` is not running and is never called again.
  void StopWaking();

 private:
  const std::shared_ptr<UnreadEvents> unread_;
  mutable std::mutex mutex_;
  Contents contents_;
  Times times_;
  bool has_news_ = false;

  // Apart from `mutex_`, so that a reader never waits for `wake_` in order to Take.
  std::mutex wake_mutex_;
  std::function<void()> wake_;
};

}  // namespace weft
