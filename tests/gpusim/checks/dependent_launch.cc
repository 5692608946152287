#include "tests/gpusim/checks/dependent_launch.h"

#include <algorithm>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {

void DependentLaunch::BeginLaunch(bool overlaps) {
  overlaps_ = overlaps;
  has_waited_ = false;
}

void DependentLaunch::BeginBlock() {
  waits_.clear();
  past_.fill(0);
}

void DependentLaunch::EndLaunch(const std::string& kernel) const {
  if (!overlaps_ || has_waited_) return;
  Fail(FaultKind::kEarlyAccess,
       "no thread ran griddepcontrol.wait, so the next kernel may overtake the earlier ones"
       "\n  kernel %s",
       kernel.c_str());
}

void DependentLaunch::Wait(int warp, Mask lanes) {
  has_waited_ = true;
  if ((lanes & ~past_[warp]) != 0) waits_.push_back(ordering_.Now(warp, lanes));
  past_[warp] |= lanes;
}

bool DependentLaunch::IsAfterWait(Thread thread) {
  if ((past_[thread.warp] & Bit(thread.lane)) != 0) return true;
  const auto precedes = [&](const Moment& wait) { return ordering_.AnyPrecedes(wait, thread); };
  if (std::ranges::none_of(waits_, precedes)) return false;
  past_[thread.warp] |= Bit(thread.lane);
  return true;
}

void DependentLaunch::CheckRead(const GlobalRaces::Access& access) {
  if (access.bytes == 0) return;
  if (access.instruction.memory.coherence == Coherence::kReadOnly) {
    Fail(FaultKind::kEarlyAccess,
         "thread %d loads memory that kernels write with .nc, which may pass griddepcontrol.wait",
         access.thread.index());
  }
  if (IsAfterWait(access.thread)) return;
  Fail(FaultKind::kEarlyAccess,
       "thread %d reads memory that kernels write before griddepcontrol.wait",
       access.thread.index());
}

void DependentLaunch::Write(const GlobalRaces::Access& access) {
  const size_t allocation = GlobalMemory::NumberOf(access.address);
  if (allocation >= written_.size()) written_.resize(allocation + 1);
  written_[allocation] = true;
  if (!overlaps_ || IsAfterWait(access.thread)) return;
  Fail(FaultKind::kEarlyAccess, "thread %d writes global memory before griddepcontrol.wait",
       access.thread.index());
}

}  // namespace weft::gpusim
