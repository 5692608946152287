#include "runtime/engine/engine.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

absl::Status QueueIsFull(int64_t limit, const char* unit) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the queue is at its limit of ", limit, " ", unit, "; retry later"));
}

}  // namespace

Engine::Engine(Pipeline& pipeline, const EngineOptions& options,
               std::function<std::string()> describe_failure)
    : options_(options),
      pipeline_(pipeline),
      describe_failure_(std::move(describe_failure)),
      scheduler_(options.scheduler),
      stats_(scheduler_.stats()),
      thread_(&Engine::Run, this) {}

absl::StatusOr<SequenceId> Engine::Submit(std::vector<SequenceSpec> specs,
                                          const std::shared_ptr<Outbox>& outbox) {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok()) return closed_;
  if (stats_.waiting + std::ssize(arrivals_) >= options_.max_queue) {
    return QueueIsFull(options_.max_queue, "requests, each choice counting as one");
  }
  if (stats_.waiting_tokens + arriving_tokens_ >= options_.max_queue_tokens) {
    return QueueIsFull(options_.max_queue_tokens, "prompt tokens");
  }
  const auto now = Outbox::Clock::now();
  const SequenceId first = next_id_;
  for (SequenceSpec& spec : specs) {
    arriving_tokens_ += std::ssize(spec.prompt);
    arrivals_.push_back({next_id_++, std::move(spec), outbox, now});
  }
  inbox_changed_.notify_one();
  return first;
}

void Engine::Post(std::vector<SequenceId>& list, SequenceId id) {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok()) return;
  list.push_back(id);
  inbox_changed_.notify_one();
}

EngineStats Engine::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = stats_;
  stats.waiting += static_cast<int>(arrivals_.size());
  stats.waiting_tokens += arriving_tokens_;
  return stats;
}

StepTallies Engine::step_tallies() const {
  const std::lock_guard lock(mutex_);
  return step_tallies_;
}

absl::Status Engine::health(Outbox::Clock::time_point now) const {
  const std::lock_guard lock(mutex_);
  if (step_began_ && now - *step_began_ > options_.stall_timeout) {
    return absl::UnavailableError(
        absl::StrCat("no step has ended for ", options_.stall_timeout.count(), " s"));
  }
  return health_;
}

void Engine::Shutdown() {
  {
    const std::lock_guard lock(mutex_);
    closed_.Update(absl::UnavailableError("the server is shutting down"));
    inbox_changed_.notify_one();
  }
  std::call_once(joined_, [this] { thread_.join(); });
}

void Engine::Run() {
  while (ReadInbox()) {
    if (Advance()) continue;
    const absl::Status failure =
        absl::UnavailableError(absl::StrCat("the device failed: ", describe_failure_()));
    const std::lock_guard lock(mutex_);
    closed_ = health_ = failure;
  }
  FailAll();
}

bool Engine::ReadInbox() {
  std::unique_lock lock(mutex_);
  step_began_.reset();
  inbox_changed_.wait(lock, [this] {
    const bool has_mail = !arrivals_.empty() || !cancellations_.empty() || !unpausings_.empty();
    return has_mail || !scheduler_.idle() || !closed_.ok();
  });
  if (closed_.ok()) step_began_ = Outbox::Clock::now();

  for (Arrival& arrival : arrivals_) {
    scheduler_.Add(arrival.id, std::move(arrival.spec), arrival.time);
    outboxes_.emplace(arrival.id, std::move(arrival.outbox));
  }
  for (const SequenceId id : cancellations_) {
    scheduler_.Cancel(id);
    outboxes_.erase(id);
  }
  for (const SequenceId id : unpausings_) scheduler_.Unpause(id);
  arrivals_.clear();
  arriving_tokens_ = 0;
  unpausings_.clear();
  cancellations_.clear();
  stats_ = scheduler_.stats();
  return closed_.ok();
}

bool Engine::Advance() {
  if (scheduler_.incomplete_batches() == 0) timed_from_ = Outbox::Clock::now();
  const bool scheduled = scheduler_.Schedule(batch_, events_);
  if (scheduled) {
    Deliver();
    pipeline_.Submit(batch_);
    const std::lock_guard lock(mutex_);
    step_tallies_.tokens.Add(static_cast<double>(batch_.tokens.size()));
  }
  // With room in the pipeline, prepare the next batch while the device runs this one.
  const int in_flight = scheduler_.incomplete_batches();
  if (in_flight == 0 || (scheduled && in_flight < pipeline_.depth())) return true;

  const auto results = pipeline_.Wait();
  if (!results) return false;
  {
    const auto now = Outbox::Clock::now();
    const std::chrono::duration<double> time = now - std::exchange(timed_from_, now);
    const std::lock_guard lock(mutex_);
    step_tallies_.seconds.Add(time.count());
  }
  scheduler_.Complete(*results, events_);
  Deliver();
  return true;
}

void Engine::Deliver() {
  // Before this step's events go in: a reader cannot be blamed for those.
  for (const SequenceEvent& event : events_) {
    if (outboxes_.at(event.sequence)->PauseIfFull(event.sequence)) scheduler_.Pause(event.sequence);
  }
  {
    // Now, so that a client that has seen its request end finds its pages free.
    const std::lock_guard lock(mutex_);
    stats_ = scheduler_.stats();
  }
  const auto now = Outbox::Clock::now();
  for (const SequenceEvent& event : events_) outboxes_.at(event.sequence)->Put(event, now);
  for (const SequenceEvent& event : events_) {
    outboxes_.at(event.sequence)->WakeIfNews();
    if (event.finish != FinishReason::kNotFinished) outboxes_.erase(event.sequence);
  }
  events_.clear();
}

void Engine::FailAll() {
  for (const auto& [id, outbox] : outboxes_) scheduler_.Cancel(id);
  absl::Status reason;
  {
    const std::lock_guard lock(mutex_);
    stats_ = scheduler_.stats();
    reason = closed_;
  }
  for (const auto& [id, outbox] : outboxes_) {
    outbox->Fail(reason);
    outbox->WakeIfNews();
  }
  outboxes_.clear();
  for (int batch = 0; batch < scheduler_.incomplete_batches(); ++batch) pipeline_.Wait();
}

}  // namespace weft
