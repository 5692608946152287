#include "runtime/constraint/fair_threads.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <ctime>
#include <iterator>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"

namespace weft {
namespace {

// Such a thread gets about a tenth of a processor that another wants too.
constexpr int kNicenessAside = 10;
// How often a task that waits for its turn asks whether it is still wanted.
constexpr std::chrono::milliseconds kObjectionPeriod{100};

// On Linux this applies to the calling thread alone.
void SetNiceness(int niceness) { setpriority(PRIO_PROCESS, gettid(), niceness); }

absl::Status TooManySlowTasks() {
  return absl::ResourceExhaustedError(
      "too many slow constraints are under way, and this request's is one of them; retry later");
}

}  // namespace

std::chrono::duration<double> ThreadTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

struct FairThreads::Job {
  FairThreads& pool;
  Objection objection;
  std::optional<Seconds> began;
  Seconds forgiven{};  // What it had spent when it last started afresh.
  bool is_aside = false;
  absl::Status stopped;
  // These need the lock, but for their own thread to read `spent`.
  Seconds spent{};
  bool is_idle = false;
  bool is_displaced = false;
};

thread_local FairThreads::Job* FairThreads::current_ = nullptr;

int FairThreads::UsualThreadsAside() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 4, 1, 4);
}

FairThreads::FairThreads(const Options& options)
    : options_(options), base_niceness_(getpriority(PRIO_PROCESS, gettid())) {
  try {
    const std::lock_guard lock(mutex_);
    for (int count = 0; count < options.threads; ++count) AddThread();
  } catch (const std::system_error&) {
    Join();
    throw;
  }
}

void FairThreads::Post(Task task, Objection objection, Seconds cost) {
  const std::lock_guard lock(mutex_);
  // No task keeps a place in the pool for more than a slice.
  queue_.emplace(clock_ + std::min(cost, options_.slice),
                 std::pair(std::move(task), std::move(objection)));
  ++unfinished_;
  queue_changed_.notify_one();
}

void FairThreads::Interrupt(const absl::Status& reason) {
  const std::lock_guard lock(mutex_);
  interruption_.Update(reason);
  aside_changed_.notify_all();
}

void FairThreads::Join() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  queue_changed_.notify_all();
  aside_changed_.wait(lock, [this] { return threads_.empty(); });
  if (last_ended_.joinable()) last_ended_.join();
}

absl::Status FairThreads::Yield() {
  if (current_ != nullptr && current_->stopped.ok()) {
    current_->stopped = current_->pool.Pace(*current_);
  }
  return Stopped();
}

absl::Status FairThreads::Idle() {
  if (current_ == nullptr || !current_->stopped.ok()) return Stopped();
  Job& job = *current_;
  const std::lock_guard lock(job.pool.mutex_);
  if (!std::exchange(job.is_idle, true)) job.pool.aside_changed_.notify_all();
  job.stopped = job.pool.Judge(job);
  if (job.stopped.ok() && !job.is_aside) job.stopped = job.pool.StepAside(job);
  return job.stopped;
}

void FairThreads::Stop(const absl::Status& reason) {
  if (current_ != nullptr) current_->stopped.Update(reason);
}

absl::Status FairThreads::Stopped() {
  return current_ != nullptr ? current_->stopped : absl::OkStatus();
}

void FairThreads::StartAfresh() {
  if (current_ == nullptr) return;
  current_->stopped = absl::OkStatus();
  current_->forgiven = current_->spent;
}

bool FairThreads::HasSteppedAside() { return current_ != nullptr && current_->is_aside; }

void FairThreads::AddThread() {
  Threads added(1);
  added.front() = std::thread(&FairThreads::Serve, this, added.begin());
  threads_.splice(threads_.end(), added);
}

// A thread that has stepped aside ends with its task, since it cannot raise its priority again.
void FairThreads::Serve(Threads::iterator self) {
  SetNiceness(base_niceness_ + options_.niceness);
  std::unique_lock lock(mutex_);
  for (bool is_aside = false; !is_aside;) {
    queue_changed_.wait(lock,
                        [this] { return !queue_.empty() || (is_closed_ && unfinished_ == 0); });
    if (queue_.empty()) break;
    const auto next = queue_.begin();
    clock_ = next->first;
    Task task = std::move(next->second.first);
    Job job{*this, std::move(next->second.second)};
    queue_.erase(next);
    lock.unlock();
    current_ = &job;
    task();
    current_ = nullptr;
    // What they hold may take long to destroy, or may post.
    task = nullptr;
    job.objection = nullptr;
    lock.lock();
    is_aside = job.is_aside;
    aside_.remove(&job);
    if (--unfinished_ == 0 && is_closed_) queue_changed_.notify_all();
  }
  std::thread before = std::exchange(last_ended_, std::move(*self));
  threads_.erase(self);
  aside_changed_.notify_all();
  lock.unlock();
  if (before.joinable()) before.join();
}

absl::Status FairThreads::Pace(Job& job) {
  const Seconds now = ThreadTime();
  if (!job.began) job.began = now;
  std::unique_lock lock(mutex_);
  job.spent = now - *job.began;
  job.is_idle = false;
  WEFT_RETURN_IF_ERROR(Judge(job));
  if (job.spent <= options_.slice) return absl::OkStatus();
  if (!job.is_aside) WEFT_RETURN_IF_ERROR(StepAside(job));
  if (!HasTurn(job)) aside_changed_.notify_all();
  while (!HasTurn(job)) {
    aside_changed_.wait_for(lock, kObjectionPeriod);
    WEFT_RETURN_IF_ERROR(Judge(job));
  }
  return absl::OkStatus();
}

absl::Status FairThreads::StepAside(Job& job) {
  if (std::ssize(aside_) >= options_.most_aside) {
    if (job.is_idle) return TooManySlowTasks();  // It might displace the task that it waits for.
    const auto newest = std::find_if(aside_.rbegin(), aside_.rend(),
                                     [this](const Job* other) { return HasUsedShare(*other); });
    if (newest == aside_.rend() || *newest == OldestAtWork()) return TooManySlowTasks();
    (*newest)->is_displaced = true;
    aside_.erase(std::next(newest).base());
    aside_changed_.notify_all();
  }
  try {
    AddThread();  // First, since it inherits this one's priority.
  } catch (const std::system_error&) {
    return TooManySlowTasks();
  }
  SetNiceness(base_niceness_ + kNicenessAside);
  job.is_aside = true;
  aside_.push_back(&job);
  return absl::OkStatus();
}

absl::Status FairThreads::Judge(const Job& job) const {
  WEFT_RETURN_IF_ERROR(interruption_);
  if (job.objection) WEFT_RETURN_IF_ERROR(job.objection());
  if (job.spent - job.forgiven > options_.most_for_one) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the request's constraint or tools took over ", options_.most_for_one.count(),
        " s of processor time to compile or for one token; make them smaller or less ambiguous"));
  }
  return job.is_displaced ? TooManySlowTasks() : absl::OkStatus();
}

// A task falls behind each time that it has doubled its time. Among equals, the first keeps its
// turn.
bool FairThreads::HasTurn(const Job& job) const {
  const auto level = [this](const Job& one) {
    return std::bit_width(static_cast<uint64_t>(one.spent / options_.slice));
  };
  Seconds total{};
  for (const Job* other : aside_) total += other->spent;
  const Job* oldest = OldestAtWork();
  const auto may_run = [&](const Job& one) {
    return !one.is_idle && (total <= options_.most_for_all || &one == oldest || !HasUsedShare(one));
  };
  int ahead = 0;
  bool came_before = true;
  for (const Job* other : aside_) {
    came_before = came_before && other != &job;
    if (!may_run(*other)) continue;
    if (level(*other) < level(job) || (came_before && level(*other) == level(job))) ++ahead;
  }
  return may_run(job) && ahead < options_.threads_aside;
}

bool FairThreads::HasUsedShare(const Job& job) const {
  return job.spent > options_.most_for_all / options_.most_aside;
}

const FairThreads::Job* FairThreads::OldestAtWork() const {
  const auto oldest = std::ranges::find(aside_, false, &Job::is_idle);
  return oldest != aside_.end() ? *oldest : nullptr;
}

}  // namespace weft
