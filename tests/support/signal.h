#pragma once

#include <condition_variable>
#include <mutex>

namespace weft {

// A counting semaphore. libstdc++ 12's std::counting_semaphore can lose a wake-up.
class Signal {
 public:
  void Post() {
    const std::lock_guard lock(mutex_);
    ++count_;
    posted_.notify_one();
  }

  void Await() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return count_ > 0; });
    --count_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  int count_ = 0;
};

}  // namespace weft
