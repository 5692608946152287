#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>

namespace weft {

// Writes lines to standard error from a thread of its own, so that a reader who stops holds up
// nobody else. Lines that find the queue full are dropped whole, and counted. Thread-safe.
//
// spdlog's asynchronous logger would do, but that it waits for its thread at exit, without limit.
class LineWriter {
 public:
  // Called when the queue has emptied after lines were dropped, with their number.
  using CaughtUp = std::function<void(int64_t lines)>;

  explicit LineWriter(CaughtUp caught_up);
  // The thread may be stuck in a write until the process ends.
  ~LineWriter() = delete;

  // Never waits for the reader.
  void Add(std::string line);

  // Waits until every line is written, or the time is up.
  void Flush(std::chrono::milliseconds timeout);

  // Includes the lines that the system refused, as on a full disk.
  int64_t dropped() const { return dropped_; }

 private:
  [[noreturn]] void Run();

  const CaughtUp caught_up_;
  std::atomic<int64_t> dropped_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> lines_;  // The first stays here while it is written.
  size_t bytes_ = 0;
  int64_t unreported_ = 0;
};

}  // namespace weft
