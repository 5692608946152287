#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/engine/mask_threads.h"
#include "runtime/engine/outbox.h"
#include "runtime/engine/scheduler.h"
#include "runtime/engine/stats.h"

namespace weft {

struct EngineOptions {
  SchedulerOptions scheduler;
  // A request is refused if the queue has already reached either, and never for its own size.
  int max_queue = 0;
  int64_t max_queue_tokens = 0;
  std::chrono::duration<double> stall_timeout{};
};

// The thread that owns the scheduler and the device. Other threads reach it through an inbox that
// it empties between steps, and it reaches them through their outboxes, so neither side ever waits
// for the other's work. Thread-safe.
class Engine {
 public:
  using TimePoint = Outbox::Clock::time_point;

  // `pipeline` outlives the engine. `describe_failure` says why it gave no results. Steps are timed
  // by `step_clock`.
  Engine(Pipeline& pipeline, const EngineOptions& options,
         std::function<std::string()> describe_failure,
         std::function<TimePoint()> step_clock = Outbox::Clock::now);
  ~Engine() { Shutdown(); }

  // Queues one request: all of `specs` or none. Gives the first of their consecutive ids, which
  // also names the request. When `outbox` is full, all of them are paused.
  absl::StatusOr<SequenceId> Submit(std::vector<SequenceSpec> specs,
                                    const std::shared_ptr<Outbox>& outbox);

  // These take effect before the next step. The sequence or request may have ended already.
  void Cancel(SequenceId sequence) { Post(cancellations_, sequence); }
  void Unpause(SequenceId request) { Post(unpausings_, request); }

  EngineStats stats() const;
  StepTallies step_tallies() const;

  // Not OK once the device has failed, and while a step has lasted past the stall timeout.
  absl::Status health(TimePoint now) const;

  // Fails every request with UNAVAILABLE and joins the thread.
  void Shutdown();

 private:
  struct Arrival {
    SequenceId first;
    std::vector<SequenceSpec> specs;
    std::shared_ptr<Outbox> outbox;
    TimePoint time;
  };

  struct Request {
    std::shared_ptr<Outbox> outbox;
    SequenceId end;  // Its sequences' ids are below this.
    size_t unfinished;
    bool paused = false;
  };
  using Requests = std::map<SequenceId, Request>;  // By first sequence.

  void Post(std::vector<SequenceId>& list, SequenceId id);
  void Run();
  // Sleeps while there is no work. False once the engine is closed.
  bool ReadInbox();
  // False if the device failed.
  bool Advance();
  void OrderMasks();
  // On a mask thread.
  void PostGuidance(SequenceId sequence, Guidance guidance);
  void Deliver();
  void FailAll();

  // Requires that the sequence has not been forgotten.
  Requests::iterator RequestOf(SequenceId sequence);
  void Forget(SequenceId sequence);
  void PauseIfBehind(Requests::iterator place);
  void Resume(SequenceId first);

  const EngineOptions options_;

  // The engine thread's own.
  Pipeline& pipeline_;
  const std::function<std::string()> describe_failure_;
  const std::function<TimePoint()> step_clock_;
  Scheduler scheduler_;
  Batch batch_;
  TimePoint timed_from_;  // For the oldest incomplete step.
  std::vector<SequenceEvent> events_;
  std::vector<MaskOrder> mask_orders_;
  Seconds mask_grace_{};  // How long the next step waits for masks that are expected soon.
  Requests requests_;

  // Shared, under `mutex_`.
  mutable std::mutex mutex_;
  std::condition_variable inbox_changed_;
  std::vector<Arrival> arrivals_;
  std::vector<SequenceId> cancellations_;
  std::vector<SequenceId> unpausings_;
  std::vector<std::pair<SequenceId, Guidance>> guidance_;
  absl::flat_hash_set<SequenceId> masks_due_;  // Ordered since the last step, and expected soon.
  int arriving_sequences_ = 0;
  int64_t arriving_tokens_ = 0;
  std::optional<TimePoint> step_began_;  // Unset while there is no work.
  SequenceId next_id_ = 0;
  EngineStats stats_;
  StepTallies step_tallies_;
  absl::Status closed_;  // Why no more requests are taken.
  absl::Status health_;

  MaskThreads mask_threads_;
  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace weft
