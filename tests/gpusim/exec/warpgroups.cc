#include "tests/gpusim/exec/warpgroups.h"

#include <algorithm>
#include <utility>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {

void Warpgroups::BeginBlock(const Launch& launch) {
  block_threads_ = launch.threads();
  block_warps_ = launch.block_warps();
  groups_.fill({.registers = launch.program->registers_at_entry});
  spare_registers_.assign(launch.cluster_blocks(), 0);
}

Warpgroups::Group& Warpgroups::GroupOf(const Warp& warp) {
  const int whole_groups = block_threads_ / (kWarpgroupWarps * kLanes);
  const int group = warp.index % block_warps_ / kWarpgroupWarps;
  if (group >= whole_groups) {
    Fail(FaultKind::kDivergence, "warp %d is in no whole warpgroup", warp.index);
  }
  return groups_[warp.rank * whole_groups + group];
}

const Warpgroup* Warpgroups::Meet(Warp& warp, const Instruction& instruction, Mask lanes) {
  RequireWholeWarp(warp, lanes);
  Group& group = GroupOf(warp);
  if (group.arrived > 0 && group.meeting != &instruction) {
    throw Failure{FaultKind::kDivergence,
                  Format("warp %d parts from the rest of its warpgroup", warp.index),
                  group.meeting->index};
  }
  group.meeting = warp.parked_at = &instruction;
  group.warps[warp.index % block_warps_ % kWarpgroupWarps] = &warp;
  group.arrived = (group.arrived + 1) % kWarpgroupWarps;
  return group.arrived == 0 ? &group.warps : nullptr;
}

void Warpgroups::Resume(const Warpgroup& warps) {
  for (Warp* warp : warps) warp->parked_at = nullptr;
}

void Warpgroups::SetRegisters(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (Meet(warp, instruction, lanes) == nullptr) return;
  Group& asking = GroupOf(warp);
  const int count = instruction.offset;
  if (asking.registers == 0) {
    Fail(FaultKind::kBadSetmaxnreg, "the kernel has no bound on its registers");
  }
  if (instruction.variant ? count < asking.registers : count > asking.registers) {
    Fail(FaultKind::kBadSetmaxnreg, "warp %d cannot %s its registers from %d to %d", warp.index,
         instruction.variant ? "raise" : "lower", asking.registers, count);
  }
  asking.wanted = count;
  int& spare = spare_registers_[warp.rank];
  const auto grant = [&](Group& group) {
    if (group.wanted == 0 || group.warps[0]->rank != warp.rank) return;
    if (group.wanted - group.registers > spare) return;
    spare -= group.wanted - group.registers;
    group.registers = std::exchange(group.wanted, 0);
    Resume(group.warps);
  };
  grant(asking);
  for (Group& group : groups_) grant(group);
}

bool Warpgroups::LacksRegisters(const Warp& warp) const {
  return std::ranges::any_of(groups_, [&](const Group& group) {
    return group.wanted > 0 && std::ranges::count(group.warps, &warp) > 0;
  });
}

}  // namespace weft::gpusim
