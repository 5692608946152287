#include "kernels/attention/cpu/workers.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "kernels/attention/refusal.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/thread_pool.h"

namespace weft::attn {
namespace {

constexpr int kMaxThreads = 4096;

const Kernels& KernelsFor([[maybe_unused]] InstructionSet set) {
#if defined(__x86_64__)
  if (set == InstructionSet::kAvx512) return kAvx512Kernels;
  if (set == InstructionSet::kAvx2) return kAvx2Kernels;
#elif defined(__aarch64__)
  if (set == InstructionSet::kNeon) return kNeonKernels;
#endif
  return kPortableKernels;
}

const Kernels& FindKernels(const std::string& name) {
  static const std::vector<InstructionSet> supported = SupportedInstructionSets();
  for (const InstructionSet set : supported) {
    if (name.empty() || name == KernelsFor(set).name) return KernelsFor(set);
  }
  Refuse("instruction_set is ", name, ", which is not among InstructionSets()");
}

int CountThreads(int asked) {
  static const int available = AvailableThreads();
  if (asked < 0 || asked > kMaxThreads) {
    Refuse("threads is ", asked, "; it must be from 0 to ", kMaxThreads);
  }
  return asked == 0 ? available : asked;
}

// Each calling thread keeps a pool of its own, so callers never wait for each other.
class OwnPool {
 public:
  ~OwnPool() { AbandonAfterFork(); }

  cpu::ThreadPool& With(int threads) {
    AbandonAfterFork();
    if (!pool_ || threads != threads_) pool_ = std::make_unique<cpu::ThreadPool>(threads);
    threads_ = threads;
    return *pool_;
  }

 private:
  // The child has the pool but not its threads, so it can neither wake nor join them.
  void AbandonAfterFork() {
    if (std::exchange(process_, getpid()) != getpid()) std::ignore = pool_.release();
  }

  std::unique_ptr<cpu::ThreadPool> pool_;
  int threads_ = 0;
  pid_t process_ = 0;
};

struct alignas(64) CacheLine {
  float floats[16];
};

}  // namespace

std::vector<std::string> InstructionSets() {
  std::vector<std::string> names;
  for (const InstructionSet set : SupportedInstructionSets()) {
    names.emplace_back(KernelsFor(set).name);
  }
  return names;
}

Workers::Workers(const Cpu& cpu)
    : cpu_(cpu), kernels_(FindKernels(cpu.instruction_set)), threads_(CountThreads(cpu.threads)) {}

void Workers::ForEach(int64_t tasks, int64_t scratch_floats,
                      const std::function<void(int64_t, float*)>& body) const {
  const auto wanted = static_cast<int>(std::min<int64_t>(threads_, tasks));
  const int64_t lines = CeilDiv<int64_t>(scratch_floats + 1, 16);
  const auto scratch = std::make_unique_for_overwrite<CacheLine[]>(wanted * lines);
  std::atomic<int> arrived = 0;
  std::atomic<int64_t> next = 0;
  const std::function<void()> work = [&] {
    const int worker = arrived++;
    if (worker >= wanted) return;
    auto* floats = reinterpret_cast<float*>(&scratch[worker * lines]);
    for (int64_t task = next++; task < tasks; task = next++) body(task, floats);
  };
  if (wanted > 1 && cpu_.run_on_threads) {
    cpu_.run_on_threads(threads_, work);
  } else if (wanted > 1) {
    thread_local OwnPool pool;
    pool.With(threads_).ForEach(wanted, [&](int /*task*/, int /*thread*/) { work(); });
  } else {
    work();
  }
}

}  // namespace weft::attn
