#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "runtime/engine/unread_events.h"

namespace weft {

// The exchanges that answer through one call, and so have one reader. An exchange holds a turn from
// when it polls until the client has read the result. When the client stops reading, the turns run
// out, tokens stay in the outboxes, and the engine pauses the whole group. Thread-safe.
class ExchangeGroup {
 public:
  // If no turn is free, gives false and calls `granted` when the caller has got one.
  bool TakeTurn(std::function<void()> granted);
  void EndTurn();

  const std::shared_ptr<UnreadEvents>& unread() const { return unread_; }

 private:
  // Several, so that the next messages are being made while one is sent.
  static constexpr int kTurns = 8;

  const std::shared_ptr<UnreadEvents> unread_ = std::make_shared<UnreadEvents>();
  std::mutex mutex_;
  int free_turns_ = kTurns;
  std::deque<std::function<void()>> waiting_;
};

}  // namespace weft
