#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "server/service/ticker.h"

namespace weft {

class Exchange;

// Drops the streams whose clients have stopped reading, and the requests that are past their
// timeouts. One sweep over all of them, now and then, costs less than a timer for each write.
// Thread-safe.
class ReaderWatchdog {
 public:
  explicit ReaderWatchdog(std::chrono::duration<double> timeout);

  void Watch(std::weak_ptr<Exchange> exchange);

 private:
  void Sweep();

  const std::chrono::duration<double> timeout_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Exchange>> watched_;
  Ticker ticker_;  // Last, since it uses the above.
};

}  // namespace weft
