// A launch may be allowed to start while earlier kernels still run. Until griddepcontrol.wait, it
// must then write nothing, and read nothing that kernels write. Nor may it ever load such memory
// with .nc, because ptxas is free to move that load ahead of the wait.
//
// Kernels never overlap in the simulator, so this check alone finds those mistakes. It holds that
// kernels write an allocation once any kernel has written a byte of it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/gpusim/checks/global_races.h"
#include "tests/gpusim/checks/ordering.h"

namespace weft::gpusim {

class DependentLaunch {
 public:
  explicit DependentLaunch(const Ordering& ordering) : ordering_(ordering) {}

  void BeginLaunch(bool overlaps);
  void BeginBlock();
  // The next kernel waits for this one alone, so this one must have waited for the rest.
  void EndLaunch(const std::string& kernel) const;

  // A wait also covers the threads that a barrier orders after it.
  void Wait(int warp, Mask lanes);

  void Read(const GlobalRaces::Access& access) {
    const size_t allocation = GlobalMemory::NumberOf(access.address);
    if (overlaps_ && allocation < written_.size() && written_[allocation]) CheckRead(access);
  }
  void Write(const GlobalRaces::Access& access);

 private:
  void CheckRead(const GlobalRaces::Access& access);
  bool IsAfterWait(Thread thread);

  const Ordering& ordering_;
  std::vector<uint8_t> written_;  // For each allocation.
  bool overlaps_ = false;
  bool has_waited_ = false;
  std::vector<Moment> waits_;           // Of this block.
  std::array<Mask, kMaxWarps> past_{};  // The lanes that are known to be after one.
};

}  // namespace weft::gpusim
