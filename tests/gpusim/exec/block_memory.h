// Every access that a block makes: checked, counted, and turned into host pointers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/gpusim/checks/counters.h"
#include "tests/gpusim/checks/global_races.h"
#include "tests/gpusim/checks/shared_races.h"
#include "tests/gpusim/exec/global_memory.h"
#include "tests/gpusim/exec/launch.h"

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

class BlockMemory {
 public:
  BlockMemory(GlobalMemory& global, const Ordering& ordering)
      : global_(global), shared_races_(ordering), global_races_(ordering) {}

  // `counters` may be null.
  void BeginLaunch(const Launch& launch, Counters* counters);
  void BeginBlock(int64_t block);

  // Carries out a kWrite. The rest are left to the caller.
  LanePointers Access(const Warp& warp, const Instruction& instruction, Mask lanes,
                      const Request& request);

  SharedRaces& shared_races() { return shared_races_; }
  GlobalRaces& global_races() { return global_races_; }

 private:
  struct Job {
    int warp;
    const Instruction& instruction;
    const Request& request;
    LaneAddresses& addresses;
    LanePointers& pointers;
  };

  void AccessSpace(Space space, Job& job, Mask lanes);
  void AccessGlobal(Job& job, Mask lanes);
  void CheckShared(const Job& job, Mask lanes) const;
  void AccessShared(Job& job, Mask lanes);
  void AccessPrivate(Space space, Job& job, Mask lanes);

  GlobalMemory& global_;
  SharedRaces shared_races_;
  GlobalRaces global_races_;
  Counters* counters_ = nullptr;
  std::vector<std::byte> parameters_;
  std::vector<std::byte> shared_;
  std::vector<uint8_t> shared_valid_;  // For every 16 bytes, how many belong to an array.
  std::vector<std::byte> local_;
  size_t local_bytes_ = 0;  // For each thread.
};

}  // namespace weft::gpusim
