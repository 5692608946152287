#include "server/service/exchange_group.h"

#include <utility>

namespace weft {

bool ExchangeGroup::TakeTurn(std::function<void()> granted) {
  const std::lock_guard lock(mutex_);
  if (free_turns_ == 0) {
    waiting_.push_back(std::move(granted));
    return false;
  }
  --free_turns_;
  return true;
}

void ExchangeGroup::EndTurn() {
  std::unique_lock lock(mutex_);
  if (waiting_.empty()) {
    ++free_turns_;
    return;
  }
  const std::function<void()> granted = std::move(waiting_.front());
  waiting_.pop_front();
  lock.unlock();
  granted();
}

}  // namespace weft
