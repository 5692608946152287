#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/status/status.h"

namespace weft {

// The processor time that the calling thread has used.
std::chrono::duration<double> ThreadTime();

// A pool for work on constraints, whose cost nobody can tell beforehand. A task that has used up
// its slice steps aside: a new thread takes its place in the pool, and it goes on at a low
// priority, behind all that have used less time. So a task never waits long for a slower one.
// Thread-safe.
class FairThreads {
 public:
  using Seconds = std::chrono::duration<double>;
  using Task = std::function<void()>;
  // Says why a task is no longer wanted, or else OK. It is called on that task's thread, and must
  // not wait.
  using Objection = std::function<absl::Status()>;

  // Times are a thread's own, so that a busy machine is not held against a task. They count from
  // its first Yield.
  struct Options {
    int threads = 1;
    int niceness = 0;
    int threads_aside = UsualThreadsAside();  // How many tasks that have stepped aside run at once.
    Seconds slice{0.05};
    Seconds most_for_one{10};
    // Time stands in for memory here. Past this, the task that has used most is stopped.
    Seconds most_for_all{30};
  };

  static int UsualThreadsAside();

  // The threads start with the first task.
  explicit FairThreads(const Options& options);
  ~FairThreads() { Join(); }

  void Post(Task task, Objection objection = {});
  // Stops every task at its next Yield, now and from now on.
  void Interrupt(const absl::Status& reason);
  // Runs what is left, and ends the threads.
  void Join();

  // A task calls this every millisecond or so, with no lock held, and may have to wait in it. An
  // error means that it must give up. On any other thread, it does nothing.
  static absl::Status Yield();
  // The error that Yield has given this thread's task, if any.
  static absl::Status Stopped();

 private:
  struct Job;
  using Threads = std::list<std::thread>;

  void Serve(Threads::iterator self);
  absl::Status Pace(Job& job);
  // These need the lock.
  void AddThread();
  absl::Status StepAside(Job& job);
  absl::Status Judge(const Job& job) const;
  bool HasTurn(const Job& job) const;

  static thread_local Job* current_;

  const Options options_;
  const int base_niceness_;
  std::mutex mutex_;
  std::condition_variable queue_changed_;
  std::condition_variable aside_changed_;
  std::deque<std::pair<Task, Objection>> queue_;
  std::list<const Job*> aside_;  // In the order in which they came.
  absl::Status interruption_;
  bool is_closed_ = false;
  Threads threads_;
  std::thread last_ended_;  // Each thread that ends joins the one before.
};

}  // namespace weft
