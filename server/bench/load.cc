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
  Load(Target& target, Workload& workload, int requests)
      : target_(target), workload_(workload), unsent_(requests) {}

  absl::StatusOr<Measurements> Run(int clients) {
    std::vector<std::thread> threads(std::min(clients, unsent_));
    std::unique_lock lock(mutex_);  // No client starts until all can.
    for (std::thread& thread : threads) thread = std::thread([this] { Client(); });
    const Clock::time_point start = next_due_ = Clock::now();
    lock.unlock();
    for (std::thread& thread : threads) thread.join();
    results_.seconds = Seconds(Clock::now() - start).count();
    WEFT_RETURN_IF_ERROR(status_);
    if (results_.requests == 0 && results_.refused > 0) return refusal_;
    return results_;
  }

 private:
  void Client() {
    std::unique_lock lock(mutex_);
    while (unsent_ > 0 && status_.ok()) {
      --unsent_;
      const Job job = workload_.NextJob();
      const std::optional<double> gap = workload_.NextGap();
      const Clock::time_point due = gap ? next_due_ : Clock::now();
      next_due_ += std::chrono::duration_cast<Clock::duration>(Seconds(gap.value_or(0)));
      if (gap && failed_.wait_until(lock, due, [this] { return !status_.ok(); })) return;

      lock.unlock();
      std::vector<Clock::time_point> chunks;
      const auto usage = target_.Run(job, [&chunks] { chunks.push_back(Clock::now()); });
      lock.lock();
      if (usage.ok()) {
        Count(job, *usage, due, chunks);
      } else if (absl::IsResourceExhausted(usage.status())) {
        ++results_.refused;
        refusal_ = usage.status();
      } else {
        status_.Update(usage.status());
        failed_.notify_all();
      }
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
  std::mutex mutex_;
  std::condition_variable failed_;
  Workload& workload_;
  int unsent_;
  Clock::time_point next_due_;
  absl::Status status_;
  absl::Status refusal_;
  Measurements results_;
};

}  // namespace

absl::StatusOr<Measurements> RunLoad(Target& target, Workload& workload, int requests,
                                     int clients) {
  return Load(target, workload, requests).Run(clients);
}

}  // namespace weft::bench
