#include "server/service/reader_watchdog.h"

#include <utility>

#include "server/service/exchange.h"

namespace weft {

ReaderWatchdog::ReaderWatchdog(std::chrono::duration<double> timeout)
    : timeout_(timeout), ticker_(std::chrono::milliseconds(250), [this] { Sweep(); }) {}

void ReaderWatchdog::Watch(std::weak_ptr<Exchange> exchange) {
  const std::lock_guard lock(mutex_);
  watched_.push_back(std::move(exchange));
}

void ReaderWatchdog::Sweep() {
  std::unique_lock lock(mutex_);
  std::erase_if(watched_, [](const auto& exchange) { return exchange.expired(); });
  const std::vector<std::weak_ptr<Exchange>> watched = watched_;
  lock.unlock();
  for (const std::weak_ptr<Exchange>& entry : watched) {
    if (const auto exchange = entry.lock()) exchange->DropIfUnreadFor(timeout_);
  }
}

}  // namespace weft
