#include "kernels/cpu/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <optional>
#include <system_error>

#include "kernels/check.h"

namespace weft::cpu {
namespace {

// Longer than the gaps within a step, and far shorter than a time slice.
constexpr std::chrono::microseconds kSpinTime{100};

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

std::optional<int> Take(std::atomic<uint64_t>& share, bool from_front) {
  uint64_t tasks = share.load(std::memory_order_relaxed);
  while (true) {
    const auto first = static_cast<uint32_t>(tasks);
    const auto end = static_cast<uint32_t>(tasks >> 32);
    if (first == end) return std::nullopt;
    const uint64_t rest = from_front ? tasks + 1 : tasks - (uint64_t{1} << 32);
    if (share.compare_exchange_weak(tasks, rest, std::memory_order_acquire)) {
      return from_front ? first : end - 1;
    }
  }
}

}  // namespace

// The condition and sleepers_ are sequentially consistent, so either the sleeper sees the condition
// or Notify sees the sleeper.
template <typename Condition>
void ThreadPool::Signal::Await(Condition holds) {
  if (holds()) return;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (holds()) return;
      Pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, holds);
  --sleepers_;
}

void ThreadPool::Signal::Notify() {
  if (sleepers_ == 0) return;
  {
    const std::lock_guard lock(mutex_);
  }
  wake_.notify_all();
}

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  WEFT_CHECK(threads >= 1);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back(&ThreadPool::Serve, this, thread);
    }
  } catch (const std::system_error&) {
    return;  // Results do not depend on the number of threads.
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++loops_;
  started_.Notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(int tasks, const void* context, Call call) {
  context_ = context;
  call_ = call;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const auto start = [&](int thread) {
    return (static_cast<uint64_t>(tasks) * thread + threads() - 1) / threads();
  };
  for (int thread = 0; thread < threads(); ++thread) {
    shares_[thread].tasks.store(start(thread) | start(thread + 1) << 32, std::memory_order_release);
  }
  ++loops_;
  started_.Notify();
  Work(0);
  finished_.Await([this] { return unfinished_ == 0; });
}

void ThreadPool::Serve(int thread) {
  pthread_setname_np(pthread_self(), "weft-cpu");
  for (uint64_t seen = 0;;) {
    started_.Await([&] { return loops_ != seen; });
    seen = loops_;
    if (stopping_) return;
    Work(thread);
  }
}

void ThreadPool::Work(int thread) {
  int done = 0;
  for (size_t i = 0; i < shares_.size(); ++i) {
    Share& share = shares_[(thread + i) % shares_.size()];
    while (const std::optional<int> task = Take(share.tasks, i == 0)) {
      call_(context_, *task, thread);
      ++done;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.Notify();
}

}  // namespace weft::cpu
