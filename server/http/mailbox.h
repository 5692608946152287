#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <utility>

namespace weft {

// Tasks that other threads have for an event loop. A step of the engine brings one for each stream.
// The loop runs them in order, a few at a turn, so that it looks at its sockets in between and a
// probe does not wait behind them all. Thread-safe.
class Mailbox {
 public:
  using Task = std::function<void()>;

  // `post` gives the loop a task for its next turn.
  explicit Mailbox(std::function<void(Task)> post) : post_(std::move(post)) {}

  void Add(Task task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (!std::exchange(is_posted_, true)) post_([this] { RunSome(); });
  }

 private:
  static constexpr int kTasksPerTurn = 8;

  void RunSome() {
    for (int count = 0; count < kTasksPerTurn; ++count) {
      std::unique_lock lock(mutex_);
      is_posted_ = !tasks_.empty();
      if (!is_posted_) return;
      const Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
    post_([this] { RunSome(); });
  }

  const std::function<void(Task)> post_;
  std::mutex mutex_;
  std::deque<Task> tasks_;
  bool is_posted_ = false;
};

}  // namespace weft
