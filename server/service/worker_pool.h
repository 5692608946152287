#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace weft {

// Threads that start tasks in the order posted. The destructor runs what is left.
class WorkerPool {
 public:
  explicit WorkerPool(int threads);
  ~WorkerPool();

  // Thread-safe, and never waits for a task.
  void Post(std::function<void()> task);

 private:
  // Waits for one. Empty once the pool is stopping and has none left.
  std::function<void()> NextTask();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace weft
