// Every access that a block makes: checked, counted, and turned into host pointers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/gpusim/checks/async_proxy.h"
#include "tests/gpusim/checks/counters.h"
#include "tests/gpusim/checks/dependent_launch.h"
#include "tests/gpusim/checks/global_races.h"
#include "tests/gpusim/checks/shared_races.h"
#include "tests/gpusim/exec/global_memory.h"
#include "tests/gpusim/exec/launch.h"
#include "tests/gpusim/exec/tensor_map.h"

namespace weft::gpusim {

using LanePointers = std::array<std::byte*, kLanes>;

struct alignas(16) LaneBytes {
  std::byte of[kLanes][16];
};

enum class Use { kRead, kReadByWarp, kWrite, kAtomic, kCopyTarget };

// One instruction's access, of Instruction::memory.bytes in each lane.
struct Request {
  Use use = Use::kRead;
  Space space = Space::kGeneric;
  const Lanes* base = nullptr;
  int64_t offset = 0;
  const LaneBytes* stored = nullptr;  // What kWrite writes.
  const Lanes* sizes = nullptr;       // If a global read takes fewer bytes in some lanes.
};

// A place in the shared memory of a cluster. In a register, its top byte is 0 for the thread's own
// block, or else one more than the block's rank.
struct SharedAddress {
  static constexpr int kOffsetBits = 24;

  int rank = 0;
  uint32_t offset = 0;

  static uint32_t InBlock(uint32_t address, uint32_t rank) {
    return address % (1 << kOffsetBits) | (rank + 1) << kOffsetBits;
  }
  static SharedAddress Of(const Warp& warp, uint32_t address) {
    const int top = address >> kOffsetBits;
    return {top == 0 ? warp.rank : top - 1, address % (1 << kOffsetBits)};
  }
};

class BlockMemory {
 public:
  BlockMemory(GlobalMemory& global, Ordering& ordering)
      : global_(global),
        async_proxy_(ordering),
        shared_races_(ordering, async_proxy_),
        global_races_(ordering),
        dependent_launch_(ordering) {}

  // `counters` may be null.
  void BeginLaunch(const Launch& launch, Counters* counters);
  void BeginBlock(int64_t block);

  // Carries out a kWrite. The rest are left to the caller.
  LanePointers Access(const Warp& warp, const Instruction& instruction, Mask lanes,
                      const Request& request);

  // Checks only the alignment and the bounds.
  std::byte* SharedAt(Thread thread, SharedAddress address, uint32_t bytes);
  // One cell, for a wgmma or a bulk copy to use.
  std::byte* UseAsync(AsyncProxy::Id id, SharedAddress address);
  // Reads or writes any number of bytes of global memory, to or from `data`.
  void TransferBulk(const GlobalRaces::Access& access, Use use, std::byte* data);
  TensorMap TensorMapAt(uint64_t address);

  AsyncProxy& async_proxy() { return async_proxy_; }
  SharedRaces& shared_races() { return shared_races_; }
  GlobalRaces& global_races() { return global_races_; }
  DependentLaunch& dependent_launch() { return dependent_launch_; }

 private:
  struct Job {
    int warp;
    int rank;
    const Instruction& instruction;
    const Request& request;
    LaneAddresses& addresses;
    LanePointers& pointers;
  };

  void AccessSpace(Space space, Job& job, Mask lanes);
  // Every access to global memory passes through here. It carries out a kWrite of `stored`.
  std::byte* UseGlobal(const GlobalRaces::Access& access, Use use, const std::byte* stored);
  void AccessGlobal(Job& job, Mask lanes);
  void CheckShared(Thread thread, uint64_t address, uint32_t bytes) const;
  void AccessShared(Job& job, Mask lanes);
  void AccessPrivate(Space space, Job& job, Mask lanes);

  GlobalMemory& global_;
  AsyncProxy async_proxy_;
  SharedRaces shared_races_;
  GlobalRaces global_races_;
  DependentLaunch dependent_launch_;
  Counters* counters_ = nullptr;
  std::vector<std::byte> parameters_;
  std::vector<std::byte> shared_;  // Of each block of the cluster in turn.
  size_t shared_bytes_ = 0;        // For each block, as are the next two.
  size_t shared_stride_ = 0;
  std::vector<uint8_t> shared_valid_;  // For every 16 bytes, how many belong to an array.
  std::vector<std::byte> local_;
  size_t local_bytes_ = 0;  // For each thread.
};

}  // namespace weft::gpusim
