// Branches, exits and barriers.
#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

void Trap(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  Fail(FaultKind::kTrap, "lanes %#x of warp %d trap", lanes, warp.index);
}

void AwaitEarlierKernels(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  warp.block->memory().dependent_launch().Wait(warp.index, lanes);
}

void SyncWarp(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes& members = *OperandOf(warp, instruction, 0);
  while (lanes != 0) {
    const int lane = std::countr_zero(lanes);
    const Mask group = members.word[lane] & lanes;
    if ((group & Bit(lane)) == 0) {
      Fail(FaultKind::kDivergence, "lane %d of warp %d is not in its own mask", lane, warp.index);
    }
    Ordering& ordering = warp.block->ordering();
    group == warp.live ? ordering.SyncWarp(warp.index) : ordering.SyncLanes(warp.index, group);
    lanes &= ~group;
  }
}

void Barrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.block->barriers().Arrive(warp, instruction, lanes);
}

void ArriveInCluster(Warp& warp, const Instruction& /*instruction*/, Mask /*lanes*/) {
  warp.block->barriers().ArriveInCluster(warp);
}

void AwaitCluster(Warp& warp, const Instruction& instruction, Mask /*lanes*/) {
  warp.block->barriers().AwaitCluster(warp, instruction);
}

bool DecodeBarrier(Decoder& decoder) {
  Instruction& instruction = decoder.instruction();
  if (decoder.Take("warp")) {
    decoder.Require("sync");
    decoder.Read(32);
    instruction.flow = Flow::kMembers;
    instruction.run = SyncWarp;
    return true;
  }
  decoder.Take("aligned");
  instruction.flow = Flow::kWholeWarp;
  if (decoder.Take("cluster")) {
    decoder.TakeOneOf({"release", "relaxed", "acquire"});
    instruction.run = decoder.RequireOneOf({"arrive", "wait"}) ? AwaitCluster : ArriveInCluster;
    return true;
  }
  decoder.Take("cta");
  instruction.variant = decoder.RequireOneOf({"sync", "arrive", "popc", "and", "or"});
  const bool reduces = decoder.Take("red");
  reduces ? decoder.Write(decoder.TakeType().bits) : decoder.WriteScratch();
  decoder.Read(32);
  decoder.OperandsLeft() > reduces ? decoder.Read(32) : decoder.ReadConstant(0);
  reduces ? decoder.Read(1) : decoder.ReadConstant(0);
  instruction.run = Barrier;
  return true;
}

}  // namespace

bool DecodeControl(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  Instruction& instruction = decoder.instruction();
  if (name == "bar" || name == "barrier") return DecodeBarrier(decoder);
  if (name == "bra") {
    decoder.Take("uni");
    instruction.flow = Flow::kBranch;
    instruction.offset = decoder.TakeLabel();
  } else if (name == "ret" || name == "exit") {
    instruction.flow = Flow::kExit;
  } else if (name == "trap") {
    instruction.run = Trap;
  } else if (name == "griddepcontrol") {
    if (decoder.RequireOneOf({"wait", "launch_dependents"}) == 0)
      instruction.run = AwaitEarlierKernels;
  } else {
    return false;
  }
  return true;
}

}  // namespace weft::gpusim
