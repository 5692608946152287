#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::cpu {

// Runs the tasks of one loop at a time. Each thread starts on its own run of consecutive tasks, so
// that it streams through memory, and then takes from the ends of the others'. A loop waits for
// its tasks and not for threads, so one that has lost its core delays only the task that it holds.
class ThreadPool {
 public:
  // The thread that calls ForEach is one of `threads`. Fewer start if the system allows no more.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, thread) for each task in [0, tasks), and returns when all are done. `thread`
  // is below threads(), and no two calls with the same one overlap.
  template <typename Body>
  void ForEach(int tasks, const Body& body) {
    if (tasks <= 1 || workers_.empty()) {
      for (int task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    Run(tasks, &body, [](const void* context, int task, int thread) {
      (*static_cast<const Body*>(context))(task, thread);
    });
  }

  // Calls body(first, end) over [0, count), `grain` at a time.
  template <typename Body>
  void ForEachRange(int count, int grain, const Body& body) {
    ForEach((count + grain - 1) / grain, [&](int task, int /*thread*/) {
      const int first = task * grain;
      body(first, count - first < grain ? count : first + grain);
    });
  }

 private:
  using Call = void (*)(const void* context, int task, int thread);

  // Tasks that nobody has taken: the first in the low half, the end in the high one.
  struct alignas(64) Share {
    std::atomic<uint64_t> tasks = 0;
  };

  // Waits for a condition on atomics: spins briefly, then sleeps.
  class Signal {
   public:
    template <typename Condition>
    void Await(Condition holds);
    // Call it after making the condition true.
    void Notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  void Run(int tasks, const void* context, Call call);
  void Serve(int thread);
  void Work(int thread);

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  Signal started_;
  Signal finished_;

  // A thread reads these two only while it holds a task, so they cannot change under it.
  alignas(64) const void* context_ = nullptr;
  Call call_ = nullptr;
  std::atomic<uint64_t> loops_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int> unfinished_ = 0;
};

}  // namespace weft::cpu
