// Gathers the counts of one launch.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "tests/gpusim/exec/global_memory.h"
#include "tests/gpusim/exec/program.h"
#include "tests/gpusim/gpusim.h"

namespace weft::gpusim {

using LaneAddresses = std::array<uint64_t, kLanes>;

class Counters {
 public:
  Counters(const Program& program, const GlobalMemory& memory);

  void CountInstruction(int instruction, bool under_wgmma) {
    ++counts_[instruction].instructions;
    counts_[instruction].instructions_under_wgmma += under_wgmma;
  }
  void CountMma(const Instruction& instruction);
  void CountWgmma(const Instruction& instruction, uint64_t n);
  void CountBulk(const Instruction& instruction, uint64_t address, uint32_t bytes, bool writes);
  void CountGlobal(const Instruction& instruction, const LaneAddresses& addresses, Mask lanes,
                   bool writes);
  void CountShared(const Instruction& instruction, const LaneAddresses& addresses, Mask lanes);
  void EndBlocks(int blocks);  // Those of a cluster.

  // All but the launch's shape.
  LaunchCounts Finish();

 private:
  struct Traffic {
    AllocationCounts counts;
    std::vector<bool> read;  // For each sector.
  };

  void CountSector(const Instruction& instruction, uint64_t sector, bool writes);

  const Program& program_;
  const GlobalMemory& memory_;
  LaunchCounts launch_;
  std::vector<Counts> counts_;
  std::map<size_t, Traffic> traffic_;  // By allocation.
  bool block_worked_ = false;
};

}  // namespace weft::gpusim
