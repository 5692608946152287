#include "runtime/engine/engine.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

// A sequence whose mask comes just too late sits out a whole step, and batches then split in two
// for good. So a step waits for masks, but only for this share of a step, and this long at most.
constexpr double kGraceShare = 0.25;
constexpr Seconds kLongestGrace{0.01};

absl::Status QueueIsFull(int64_t limit, const char* unit) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the queue is at its limit of ", limit, " ", unit, "; retry later"));
}

}  // namespace

Engine::Engine(Pipeline& pipeline, const EngineOptions& options,
               std::function<std::string()> describe_failure, std::function<TimePoint()> step_clock)
    : options_(options),
      pipeline_(pipeline),
      describe_failure_(std::move(describe_failure)),
      step_clock_(std::move(step_clock)),
      scheduler_(options.scheduler),
      stats_(scheduler_.stats()),
      mask_threads_(std::bind_front(&Engine::PostGuidance, this)),
      thread_(&Engine::Run, this) {}

absl::StatusOr<SequenceId> Engine::Submit(std::vector<SequenceSpec> specs,
                                          const std::shared_ptr<Outbox>& outbox) {
  const std::lock_guard lock(mutex_);
  if (!closed_.ok()) return closed_;
  if (stats_.waiting + arriving_sequences_ >= options_.max_queue) {
    return QueueIsFull(options_.max_queue, "requests, each choice counting as one");
  }
  if (stats_.waiting_tokens + arriving_tokens_ >= options_.max_queue_tokens) {
    return QueueIsFull(options_.max_queue_tokens, "prompt tokens");
  }
  const SequenceId first = next_id_;
  if (specs.empty()) return first;
  next_id_ += specs.size();
  arriving_sequences_ += static_cast<int>(specs.size());
  for (const SequenceSpec& spec : specs) arriving_tokens_ += std::ssize(spec.prompt);
  arrivals_.push_back({first, std::move(specs), outbox, Outbox::Clock::now()});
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
  stats.waiting += arriving_sequences_;
  stats.waiting_tokens += arriving_tokens_;
  return stats;
}

StepTallies Engine::step_tallies() const {
  const std::lock_guard lock(mutex_);
  return step_tallies_;
}

absl::Status Engine::health(TimePoint now) const {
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
  inbox_changed_.wait_for(lock, mask_grace_, [this] { return masks_due_.empty(); });
  masks_due_.clear();
  inbox_changed_.wait(lock, [this] {
    const bool has_mail =
        !arrivals_.empty() || !cancellations_.empty() || !unpausings_.empty() || !guidance_.empty();
    return has_mail || !scheduler_.idle() || !closed_.ok();
  });
  if (closed_.ok()) step_began_ = Outbox::Clock::now();

  for (auto& [first, specs, outbox, time] : arrivals_) {
    SequenceId id = first;
    for (SequenceSpec& spec : specs) scheduler_.Add(id++, std::move(spec), time);
    requests_.emplace(first, Request{std::move(outbox), id, specs.size()});
  }
  for (const SequenceId sequence : cancellations_) {
    if (scheduler_.Cancel(sequence)) Forget(sequence);
  }
  for (const SequenceId first : unpausings_) Resume(first);
  for (auto& [sequence, guidance] : guidance_) {
    const absl::Status failure = guidance.failure;
    const size_t before = events_.size();
    scheduler_.Steer(sequence, std::move(guidance), events_);
    // There is no event if the sequence had ended already.
    if (!failure.ok() && events_.size() > before) RequestOf(sequence)->second.outbox->Fail(failure);
  }
  guidance_.clear();
  arrivals_.clear();
  arriving_sequences_ = 0;
  arriving_tokens_ = 0;
  unpausings_.clear();
  cancellations_.clear();
  stats_ = scheduler_.stats();
  return closed_.ok();
}

bool Engine::Advance() {
  if (scheduler_.incomplete_batches() == 0) timed_from_ = step_clock_();
  const bool scheduled = scheduler_.Schedule(batch_, events_);
  OrderMasks();
  if (scheduled || !events_.empty()) Deliver();
  if (scheduled) {
    pipeline_.Submit(batch_);
    const std::lock_guard lock(mutex_);
    step_tallies_.tokens.Add(static_cast<double>(batch_.tokens.size()));
  }
  // With room in the pipeline, prepare the next batch while the device runs this one.
  const int in_flight = scheduler_.incomplete_batches();
  if (in_flight == 0 || (scheduled && in_flight < pipeline_.depth())) return true;

  const auto results = pipeline_.Wait();
  if (!results) return false;
  const TimePoint now = step_clock_();
  const Seconds took = now - std::exchange(timed_from_, now);
  {
    const std::lock_guard lock(mutex_);
    step_tallies_.seconds.Add(took.count());
  }
  scheduler_.Complete(*results, took, events_);
  mask_grace_ = std::min(kGraceShare * took, kLongestGrace);
  OrderMasks();
  Deliver();
  return true;
}

void Engine::OrderMasks() {
  scheduler_.TakeMaskOrders(mask_orders_);
  for (MaskOrder& order : mask_orders_) {
    const SequenceId sequence = order.sequence;
    const std::lock_guard lock(mutex_);
    if (mask_threads_.Order(std::move(order))) masks_due_.insert(sequence);
  }
  mask_orders_.clear();
}

void Engine::PostGuidance(SequenceId sequence, Guidance guidance) {
  const std::lock_guard lock(mutex_);
  guidance_.emplace_back(sequence, std::move(guidance));
  masks_due_.erase(sequence);
  if (masks_due_.empty()) inbox_changed_.notify_one();
}

void Engine::Deliver() {
  // Before this step's events go in: a reader cannot be blamed for those.
  for (const SequenceEvent& event : events_) PauseIfBehind(RequestOf(event.sequence));
  {
    // Now, so that a client that has seen its request end finds its pages free.
    const std::lock_guard lock(mutex_);
    stats_ = scheduler_.stats();
  }
  const auto now = Outbox::Clock::now();
  for (const SequenceEvent& event : events_)
    RequestOf(event.sequence)->second.outbox->Put(event, now);
  for (const SequenceEvent& event : events_) {
    RequestOf(event.sequence)->second.outbox->WakeIfNews();
    if (event.is_last()) Forget(event.sequence);
  }
  events_.clear();
}

void Engine::FailAll() {
  for (const auto& [first, request] : requests_) {
    for (SequenceId id = first; id < request.end; ++id) scheduler_.Cancel(id);
  }
  absl::Status reason;
  {
    const std::lock_guard lock(mutex_);
    stats_ = scheduler_.stats();
    reason = closed_;
  }
  for (const auto& [first, request] : requests_) {
    request.outbox->Fail(reason);
    request.outbox->WakeIfNews();
  }
  requests_.clear();
  for (int batch = 0; batch < scheduler_.incomplete_batches(); ++batch) pipeline_.Wait();
}

Engine::Requests::iterator Engine::RequestOf(SequenceId sequence) {
  return std::prev(requests_.upper_bound(sequence));
}

void Engine::Forget(SequenceId sequence) {
  const auto request = RequestOf(sequence);
  if (--request->second.unfinished == 0) requests_.erase(request);
}

void Engine::PauseIfBehind(Requests::iterator place) {
  auto& [first, request] = *place;
  if (request.paused || !request.outbox->PauseIfFull()) return;
  request.paused = true;
  for (SequenceId id = first; id < request.end; ++id) {
    scheduler_.Hold(id);
    scheduler_.Vacate(id);
  }
}

void Engine::Resume(SequenceId first) {
  const auto place = requests_.find(first);
  if (place == requests_.end() || !std::exchange(place->second.paused, false)) return;
  for (SequenceId id = first; id < place->second.end; ++id) scheduler_.Proceed(id);
}

}  // namespace weft
