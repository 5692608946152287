#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/engine/guide.h"

namespace weft {

// Answers mask orders away from the engine's thread. A guide that has been slow moves to a lane of
// its own, whose few threads yield the processor to all others. So a costly constraint delays only
// those like it. Thread-safe.
class MaskThreads {
 public:
  using Delivery = std::function<void(SequenceId, Guidance)>;

  // `deliver` is called on one of the threads. They start with the first order.
  explicit MaskThreads(Delivery deliver) : deliver_(std::move(deliver)) {}
  // Waits for the answers under way, and drops the other orders.
  ~MaskThreads();

  // Whether the answer is expected soon.
  bool Order(MaskOrder order);

 private:
  struct Lane {
    std::deque<MaskOrder> orders;
    std::condition_variable changed;
  };

  void Start();
  void Serve(Lane& lane);

  const Delivery deliver_;
  std::mutex mutex_;
  Lane quick_;
  Lane slow_;
  bool closed_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace weft
