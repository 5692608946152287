// What four warps in a row do together: they meet for a wgmma, and trade registers with the other
// warpgroups of their block.
#pragma once

#include <array>
#include <vector>

#include "tests/gpusim/checks/async_proxy.h"
#include "tests/gpusim/exec/instruction.h"
#include "tests/gpusim/exec/launch.h"

namespace weft::gpusim {

using Warpgroup = std::array<Warp*, kWarpgroupWarps>;

class Warpgroups {
 public:
  void BeginBlock(const Launch& launch);

  // Parks the warp, and orders no memory. The last of the four to come is given them all, and must
  // resume them.
  const Warpgroup* Meet(Warp& warp, const Instruction& instruction, Mask lanes);
  static void Resume(const Warpgroup& warps);

  // The instruction's offset is the count for each thread, and its variant says that it rises.
  void SetRegisters(Warp& warp, const Instruction& instruction, Mask lanes);
  bool LacksRegisters(const Warp& warp) const;

 private:
  struct Group {
    Warpgroup warps = {};
    const Instruction* meeting = nullptr;
    int arrived = 0;
    int registers = 0;  // For each thread.
    int wanted = 0;     // While it waits for more.
  };

  Group& GroupOf(const Warp& warp);

  int block_threads_ = 0;
  int block_warps_ = 0;
  std::array<Group, kMaxWarps / kWarpgroupWarps> groups_;
  std::vector<int> spare_registers_;  // In each block, for each thread of one warpgroup.
};

}  // namespace weft::gpusim
