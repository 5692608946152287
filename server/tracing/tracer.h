#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <thread>

#include "server/tracing/settings.h"
#include "server/tracing/span.h"

namespace weft {

// Exports spans from a thread of its own. Those that find the queue full, or that the collector
// does not take, are dropped and counted. Thread-safe.
class Tracer {
 public:
  Tracer(TraceSettings settings, std::string version);
  // Gives what is queued a moment to leave.
  ~Tracer();

  // Never waits for the collector.
  void Add(Span span);

  int64_t dropped() const { return dropped_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Sampled {
    Span span;
    std::string trace_id;
    std::string span_id;
    std::chrono::system_clock::time_point end;
  };

  std::string RandomId(size_t bytes);
  bool IsSampled(const Sampled& one) const;
  void Run();
  std::string Serialize(std::span<const Sampled> batch) const;

  const TraceSettings settings_;
  const std::string version_;
  const size_t batch_size_;
  std::atomic<int64_t> dropped_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::mt19937_64 random_;
  std::deque<Sampled> queue_;
  std::optional<Clock::time_point> deadline_;  // Set once it is stopping.
  std::thread thread_;
};

}  // namespace weft
