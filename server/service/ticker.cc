#include "server/service/ticker.h"

#include <utility>

namespace weft {

Ticker::Ticker(std::chrono::milliseconds pause, std::function<void()> tick)
    : thread_([this, pause, tick = std::move(tick)] {
        while (Sleep(pause)) tick();
      }) {}

Ticker::~Ticker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

bool Ticker::Sleep(std::chrono::milliseconds pause) {
  std::unique_lock lock(mutex_);
  return !changed_.wait_for(lock, pause, [this] { return stopping_; });
}

}  // namespace weft
