#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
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
    // Time stands in for memory here. While the tasks aside have used more than this together, the
    // oldest goes on, and the others wait once they have used an even share of it.
    Seconds most_for_all{20};
    // Each has a thread. One more takes the place of the newest that has used its share, or fails.
    int most_aside = 128;
  };

  static int UsualThreadsAside();

  explicit FairThreads(const Options& options);
  ~FairThreads() { Join(); }

  // Tasks start in the order in which they would end if they shared the threads evenly, going by
  // the `cost` that is expected. Those of equal cost start in the order in which they came.
  void Post(Task task, Objection objection = {}, Seconds cost = {});
  // Stops every task at its next Yield, now and from now on.
  void Interrupt(const absl::Status& reason);
  // Runs what is left, and ends the threads.
  void Join();

  // The rest are about the calling thread's task. On any other thread, they do nothing.

  // A task calls this every millisecond or so, with no lock held, and may have to wait in it. An
  // error means that it must give up.
  static absl::Status Yield();
  // The same, now and then, for a task that waits for another. It steps aside, but takes no turn.
  static absl::Status Idle();
  // Stops the task from within.
  static void Stop(const absl::Status& reason);
  // Why the task must give up, if it must.
  static absl::Status Stopped();
  // For a task that goes on to other work. It is no longer stopped, and `most_for_one` counts from
  // here. An objection or an interruption stops it again at its next Yield.
  static void StartAfresh();
  static bool HasSteppedAside();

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
  bool HasUsedShare(const Job& job) const;
  const Job* OldestAtWork() const;

  static thread_local Job* current_;

  const Options options_;
  const int base_niceness_;
  std::mutex mutex_;
  std::condition_variable queue_changed_;
  std::condition_variable aside_changed_;
  std::multimap<Seconds, std::pair<Task, Objection>> queue_;  // By `clock_` plus their cost.
  Seconds clock_{};                                           // The key of the last to start.
  int unfinished_ = 0;                                        // Tasks that wait or run.
  std::list<Job*> aside_;                                     // In the order in which they came.
  absl::Status interruption_;
  bool is_closed_ = false;
  Threads threads_;
  std::thread last_ended_;  // Each thread that ends joins the one before.
};

}  // namespace weft
