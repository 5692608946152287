#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/engine/outbox.h"
#include "runtime/engine/scheduler.h"
#include "runtime/engine/stats.h"

namespace weft {

struct EngineOptions {
  SchedulerOptions scheduler;
  // A request is refused once either is reached.
  int max_queue = 0;
  int64_t max_queue_tokens = 0;
  std::chrono::duration<double> stall_timeout{};
};

// The thread that owns the scheduler and the device. Other threads reach it through an inbox that
// it empties between steps, and it reaches them through their outboxes, so neither side ever waits
// for the other's work. Thread-safe.
class Engine {
 public:
  // `pipeline` outlives the engine. `describe_failure` says why it gave no results.
  Engine(Pipeline& pipeline, const EngineOptions& options,
         std::function<std::string()> describe_failure);
  ~Engine() { Shutdown(); }

  // Queues all of `specs` or none, and gives the first of their consecutive ids.
  absl::StatusOr<SequenceId> Submit(std::vector<SequenceSpec> specs,
                                    const std::shared_ptr<Outbox>& outbox);

  // These take effect before the next step. The sequence may have ended already.
  void Cancel(SequenceId id) { Post(cancellations_, id); }
  void Unpause(SequenceId id) { Post(unpausings_, id); }

  EngineStats stats() const;
  StepTallies step_tallies() const;

  // Not OK once the device has failed, and while a step has lasted past the stall timeout.
  absl::Status health(Outbox::Clock::time_point now) const;

  // Fails every request with UNAVAILABLE and joins the thread.
  void Shutdown();

 private:
  struct Arrival {
    SequenceId id;
    SequenceSpec spec;
    std::shared_ptr<Outbox> outbox;
    Outbox::Clock::time_point time;
  };

  void Post(std::vector<SequenceId>& list, SequenceId id);
  void Run();
  // Sleeps while there is no work. False once the engine is closed.
  bool ReadInbox();
  // False if the device failed.
  bool Advance();
  void Deliver();
  void FailAll();

  const EngineOptions options_;

  // The engine thread's own.
  Pipeline& pipeline_;
  const std::function<std::string()> describe_failure_;
  Scheduler scheduler_;
  Batch batch_;
  Outbox::Clock::time_point timed_from_;  // For the oldest incomplete step.
  std::vector<SequenceEvent> events_;
  std::unordered_map<SequenceId, std::shared_ptr<Outbox>> outboxes_;

  // Shared, under `mutex_`.
  mutable std::mutex mutex_;
  std::condition_variable inbox_changed_;
  std::vector<Arrival> arrivals_;
  std::vector<SequenceId> cancellations_;
  std::vector<SequenceId> unpausings_;
  int64_t arriving_tokens_ = 0;
  std::optional<Outbox::Clock::time_point> step_began_;  // Unset while there is no work.
  SequenceId next_id_ = 0;
  EngineStats stats_;
  StepTallies step_tallies_;
  absl::Status closed_;  // Why no more requests are taken.
  absl::Status health_;

  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace weft
