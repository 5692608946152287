#pragma once

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>

namespace weft {

// Reads SIGTERM and SIGINT on a thread that does nothing else, and holds the process to its
// deadline: whatever is stuck, it exits a few seconds after the drain's end. Thread-safe.
class StopSignals {
 public:
  // Call it once, before other threads start, so that they inherit the blocked signals.
  static StopSignals& Watch(double drain_seconds);

  // The deadline must also cover the destructors that run at exit.
  ~StopSignals() = delete;

  // Says whether `count` signals have come in all, having waited up to `timeout` for them.
  bool Await(int count, std::chrono::milliseconds timeout);

  // Starts the last few seconds now. The drain's timeout and a second signal do that too.
  void EndDrain();

 private:
  explicit StopSignals(double drain_seconds);

  [[noreturn]] void Run();
  // Only ever brings the deadline forward.
  void ExitWithin(double seconds);

  const double drain_seconds_;
  sigset_t signals_;
  std::mutex mutex_;
  std::condition_variable signalled_;
  int count_ = 0;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::time_point::max();
};

// Exits with code 0 and runs no destructor, after a moment for the log.
[[noreturn]] void ExitAtOnce();

}  // namespace weft
