#include "server/bench/load.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/base/status.h"

namespace weft::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

double Milliseconds(Clock::duration time) { return Seconds(time).count() * 1000; }

class Load {
 public:
  Load(Target& target, Workload& workload, const LoadShape& shape)
      : target_(target), shape_(shape), workload_(workload), unsent_(shape.requests) {}

  absl::StatusOr<Measurements> Run() {
    shape_.on_progress(0);
    std::vector<std::thread> threads(std::min(shape_.clients, unsent_));
    std::unique_lock lock(mutex_);  // No client starts until all can.
    for (std::thread& thread : threads) thread = std::thread([this] { Client(); });
    const Clock::time_point start = last_end_ = next_due_ = Clock::now();
    lock.unlock();
    for (std::thread& thread : threads) thread.join();
    results_.seconds = Seconds(last_end_ - start).count();
    WEFT_RETURN_IF_ERROR(status_);
    if (results_.requests == 0 && results_.refused > 0) return refusal_;
    return results_;
  }

 private:
  void Client() {
    std::unique_lock lock(mutex_);
    while (unsent_ > 0 && status_.ok() && !shape_.stop.stop_requested()) {
      --unsent_;
      Job job = workload_.NextJob();
      job.stop = shape_.stop;
      const std::optional<double> gap = workload_.NextGap();
      const Clock::time_point due = gap ? next_due_ : Clock::now();
      next_due_ += std::chrono::duration_cast<Clock::duration>(Seconds(gap.value_or(0)));
      if (gap && failed_.wait_until(lock, shape_.stop, due, [this] { return !status_.ok(); }))
        return;

      lock.unlock();
      std::vector<Clock::time_point> chunks;
      const auto usage = target_.Run(job, [&chunks] { chunks.push_back(Clock::now()); });
      lock.lock();
      if (shape_.stop.stop_requested()) return;
      last_end_ = Clock::now();
      if (usage.ok()) {
        Count(job, *usage, due, chunks);
      } else if (absl::IsResourceExhausted(usage.status())) {
        ++results_.refused;
        refusal_ = usage.status();
      } else {
        status_.Update(usage.status());
        failed_.notify_all();
      }
      if (status_.ok()) shape_.on_progress(results_.requests + results_.refused);
    }
  }

  void Count(const Job& job, const Usage& usage, Clock::time_point due,
             const std::vector<Clock::time_point>& chunks) {
    ++results_.requests;
    results_.cut_short += usage.completion_tokens < job.output_tokens;
    results_.prompt_tokens += usage.prompt_tokens;
    results_.cached_tokens += usage.cached_tokens;
    results_.output_tokens += usage.completion_tokens;
    if (chunks.empty()) return;
    results_.first_token_ms.push_back(Milliseconds(chunks.front() - due));
    results_.request_ms.push_back(Milliseconds(chunks.back() - due));
    for (size_t index = 1; index < chunks.size(); ++index) {
      results_.token_gap_ms.push_back(Milliseconds(chunks[index] - chunks[index - 1]));
    }
    if (usage.completion_tokens < 2) return;
    results_.per_token_ms.push_back(Milliseconds(chunks.back() - chunks.front()) /
                                    (usage.completion_tokens - 1));
  }

  Target& target_;
  const LoadShape& shape_;
  std::mutex mutex_;
  std::condition_variable_any failed_;
  Workload& workload_;
  int unsent_;
  Clock::time_point next_due_;
  Clock::time_point last_end_;
  absl::Status status_;
  absl::Status refusal_;
  Measurements results_;
};

}  // namespace

absl::StatusOr<Measurements> RunLoad(Target& target, Workload& workload, const LoadShape& shape) {
  return Load(target, workload, shape).Run();
}

}  // namespace weft::bench
