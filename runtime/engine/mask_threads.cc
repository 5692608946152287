#include "runtime/engine/mask_threads.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <utility>

namespace weft {
namespace {

// More than there may be processors, so that a guide's first slow answer does not block the lane.
constexpr int kQuickThreads = 8;
// A usual mask takes a small fraction of this.
constexpr std::chrono::milliseconds kSlowAnswer{5};
// A guide is quick again once about this many answers in a row have been.
constexpr int kProbation = 8;
// Such a thread gets about a tenth of a processor that another wants too.
constexpr int kSlowNiceness = 10;

// Not the wall clock, which would blame a guide for a busy machine.
std::chrono::nanoseconds ThreadTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

MaskThreads::~MaskThreads() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  quick_.changed.notify_all();
  slow_.changed.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool MaskThreads::Order(MaskOrder order) {
  const std::shared_ptr<Guide> guide = order.guide.lock();
  const bool is_quick = guide && guide->probation == 0;
  Lane& lane = is_quick ? quick_ : slow_;
  {
    const std::lock_guard lock(mutex_);
    if (threads_.empty()) Start();
    lane.orders.push_back(std::move(order));
  }
  lane.changed.notify_one();
  return is_quick;
}

void MaskThreads::Start() {
  for (int i = 0; i < kQuickThreads; ++i) threads_.emplace_back([this] { Serve(quick_); });
  const unsigned slow_threads = std::clamp(std::thread::hardware_concurrency() / 4, 1U, 4U);
  for (unsigned i = 0; i < slow_threads; ++i) {
    threads_.emplace_back([this] {
      setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kSlowNiceness);
      Serve(slow_);
    });
  }
}

void MaskThreads::Serve(Lane& lane) {
  while (true) {
    std::unique_lock lock(mutex_);
    lane.changed.wait(lock, [&] { return closed_ || !lane.orders.empty(); });
    if (closed_) return;
    const MaskOrder order = std::move(lane.orders.front());
    lane.orders.pop_front();
    lock.unlock();

    const std::shared_ptr<Guide> guide = order.guide.lock();
    Guidance guidance;
    if (guide) {
      const std::chrono::nanoseconds began = ThreadTime();
      guidance = guide->Answer(order.question);
      const bool was_slow = ThreadTime() - began > kSlowAnswer * (1 + guidance.guesses.size());
      guide->probation = was_slow ? kProbation : std::max(0, guide->probation - 1);
    }
    deliver_(order.sequence, std::move(guidance));
  }
}

}  // namespace weft
