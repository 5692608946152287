// Runs a launch, one block after another. A cluster runs as one block that has the warps and the
// shared memory of all its members.
//
// Within a block, a warp runs until it must wait for another. Lanes that branch apart become paths:
// the one at the lowest instruction runs, and paths that meet merge.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/gpusim/checks/counters.h"
#include "tests/gpusim/checks/ordering.h"
#include "tests/gpusim/checks/wgmma_registers.h"
#include "tests/gpusim/exec/barriers.h"
#include "tests/gpusim/exec/block_memory.h"
#include "tests/gpusim/exec/launch.h"
#include "tests/gpusim/exec/mbarriers.h"
#include "tests/gpusim/exec/warpgroups.h"

namespace weft::gpusim {

class Block {
 public:
  explicit Block(GlobalMemory& global) : memory_(global, ordering_) {}

  // `counters` may be null.
  void RunGrid(const Launch& launch, uint64_t seed, int64_t block_limit, Counters* counters);

  const Launch& launch() const { return *launch_; }
  BlockMemory& memory() { return memory_; }
  Ordering& ordering() { return ordering_; }
  Counters* counters() { return counters_; }
  Barriers& barriers() { return barriers_; }
  Mbarriers& mbarriers() { return mbarriers_; }
  Warpgroups& warpgroups() { return warpgroups_; }
  WgmmaRegisters& wgmma_registers(const Warp& warp) { return warps_[warp.index].wgmma_registers; }

  // Faults unless the address lies in a block of the cluster that is still running.
  void CheckReachable(SharedAddress address) const;

  // After the present instruction, the running path sleeps until the mbarrier's phase ends, or
  // until nothing else can run.
  void SleepOn(const Mbarrier& mbarrier) { sleep_ = {&mbarrier, mbarrier.phase}; }

 private:
  struct Sleep {
    const Mbarrier* mbarrier = nullptr;
    int64_t phase = 0;

    bool lasts() const { return mbarrier != nullptr && mbarrier->phase == phase; }
  };

  struct Path {
    int next = 0;
    Mask lanes = 0;
    bool waiting = false;  // For other lanes to reach the same instruction.
    Sleep sleep = {};
  };

  struct WarpState : Warp {
    std::vector<Path> paths;  // By rising instruction.
    WgmmaRegisters wgmma_registers;
  };

  void BeginLaunch();
  void BeginBlock(int64_t block);
  void RunBlock(const std::vector<int64_t>& warp_order);
  bool RunWarp(WarpState& warp);
  void RunPath(WarpState& warp, Path path);
  static void Join(WarpState& warp, Path path);
  void Exit(WarpState& warp, Mask lanes);
  bool WakeSleepers();
  [[noreturn]] void FailStuck();

  Ordering ordering_;
  BlockMemory memory_;
  Barriers barriers_{ordering_};
  Mbarriers mbarriers_{memory_, ordering_};
  Warpgroups warpgroups_;
  const Launch* launch_ = nullptr;
  Counters* counters_ = nullptr;
  std::vector<Lanes> registers_;
  std::vector<WarpState> warps_;
  Sleep sleep_;
  int64_t branches_left_ = 0;
  int running_ = 0;  // The instruction that a fault is laid to.
};

}  // namespace weft::gpusim
