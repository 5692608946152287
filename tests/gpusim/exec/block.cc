#include "tests/gpusim/exec/block.h"

#include <algorithm>
#include <cinttypes>
#include <climits>
#include <cstring>
#include <numeric>
#include <utility>

#include "tests/gpusim/exec/special_registers.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

// A block that takes more is taken to spin on one that will never run.
constexpr int64_t kMaxBranches = 20'000'000;
// When nothing else can run, the waits on mbarriers time out, since a kernel may go on to other
// work. If no phase ends after this many, none ever will.
constexpr int kMaxTimeouts = 100;

// SplitMix64 and Fisher-Yates: the same order from every standard library.
void Shuffle(std::vector<int64_t>& values, uint64_t& state) {
  for (size_t left = values.size(); left > 1; --left) {
    uint64_t bits = state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    std::swap(values[left - 1], values[(bits ^ bits >> 31) % left]);
  }
}

std::vector<int64_t> Sequence(int64_t count) {
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// The lanes that must reach an instruction before any of `lanes` runs it.
Mask AwaitedLanes(const Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.flow == Flow::kWholeWarp) return warp.live;
  const Lanes& members = *OperandOf(warp, instruction, instruction.operand_count - 1);
  Mask awaited = 0;
  ForEachLane(lanes, [&](int lane) { awaited |= members.word[lane]; });
  return awaited & warp.live;
}

}  // namespace

void Block::RunGrid(const Launch& launch, uint64_t seed, int64_t block_limit, Counters* counters) {
  launch_ = &launch;
  counters_ = counters;
  BeginLaunch();
  std::vector<int64_t> blocks = Sequence(launch.blocks() / launch.cluster_blocks());
  Shuffle(blocks, seed);
  blocks.resize(std::min<int64_t>(blocks.size(), block_limit));
  std::vector<int64_t> warp_order = Sequence(warps_.size());
  for (const int64_t block : blocks) {
    BeginBlock(block);
    Shuffle(warp_order, seed);
    try {
      RunBlock(warp_order);
    } catch (Failure& failure) {
      const Program& program = *launch.program;
      const auto [x, y, z] = BlockIndexOf(launch, {block});
      failure.message += Format("\n  in %s %" PRId64 " (%u, %u, %u): ",
                                launch.cluster_blocks() > 1 ? "cluster" : "block", block, x, y, z) +
                         program.Describe(running_);
      if (failure.other_instruction >= 0) {
        failure.message += "\n  the other: " + program.Describe(failure.other_instruction);
      }
      failure.message += "\n  kernel " + program.name;
      throw;
    }
    if (counters != nullptr) counters->EndBlocks(launch.cluster_blocks());
  }
  if (std::ssize(blocks) < block_limit) memory_.dependent_launch().EndLaunch(launch.program->name);
}

void Block::BeginLaunch() {
  const Program& program = *launch_->program;
  if (launch_->cluster_warps() > kMaxWarps) {
    Fail(FaultKind::kUnsupported, "a cluster of more than %d warps\n  kernel %s", kMaxWarps,
         program.name.c_str());
  }
  memory_.BeginLaunch(*launch_, counters_);
  warps_.resize(launch_->cluster_warps());
  registers_.resize(std::max(registers_.size(), warps_.size() * program.slots));
  for (int index = 0; index < warps_.size(); ++index) {
    const int first_thread = index % launch_->block_warps() * kLanes;
    WarpState& warp = warps_[index];
    warp.registers = &registers_[static_cast<size_t>(index) * program.slots];
    warp.block = this;
    warp.index = index;
    warp.rank = index / launch_->block_warps();
    warp.present = kAllLanes >> std::max<int>(0, first_thread + kLanes - launch_->threads());
    for (const auto& [slot, value] : program.constants) warp.registers[slot] = Broadcast(value);
    for (const auto& [slot, special] : program.specials) {
      if (DependsOnCluster(special)) continue;
      for (int lane = 0; lane < kLanes; ++lane) {
        warp.registers[slot].word[lane] =
            ValueOfSpecial(special, *launch_, {0, warp.rank, first_thread + lane});
      }
    }
  }
}

void Block::BeginBlock(int64_t block) {
  const Program& program = *launch_->program;
  ordering_.SyncBlock();
  memory_.BeginBlock(block);
  barriers_.BeginBlock(*launch_);
  mbarriers_.BeginBlock();
  warpgroups_.BeginBlock(*launch_);
  sleep_ = {};
  branches_left_ = kMaxBranches;
  for (WarpState& warp : warps_) {
    warp.live = warp.present;
    warp.paths.assign(1, {0, warp.live});
    warp.parked_at = nullptr;
    warp.wgmma_registers.BeginBlock(warp.index, program.watched_slots);
    std::memset(warp.registers, kPoison, program.variable_slots * sizeof(Lanes));
    for (const auto& [slot, special] : program.specials) {
      if (!DependsOnCluster(special)) continue;
      warp.registers[slot] = Broadcast(ValueOfSpecial(special, *launch_, {block, warp.rank}));
    }
  }
}

void Block::RunBlock(const std::vector<int64_t>& warp_order) {
  int timeouts = 0;
  while (barriers_.live_warps() != 0) {
    const int64_t phases_ended = mbarriers_.phases_ended();
    bool ran = false;
    for (const int64_t index : warp_order) ran |= RunWarp(warps_[index]);
    if (mbarriers_.phases_ended() != phases_ended) timeouts = 0;
    if (!ran && (++timeouts > kMaxTimeouts || !WakeSleepers())) FailStuck();
  }
}

// Returns whether any of it ran.
bool Block::RunWarp(WarpState& warp) {
  bool ran = false;
  for (; warp.live != 0 && warp.parked_at == nullptr; ran = true) {
    const auto ready = std::ranges::find_if(
        warp.paths, [](const Path& path) { return !path.waiting && !path.sleep.lasts(); });
    if (ready == warp.paths.end()) {
      if (!std::ranges::all_of(warp.paths, &Path::waiting)) break;
      running_ = warp.paths.front().next;
      throw Failure{FaultKind::kDivergence,
                    Format("lanes %#x of warp %d wait for others that never come",
                           warp.paths.front().lanes, warp.index),
                    warp.paths.back().next};
    }
    const Path path = *ready;
    warp.paths.erase(ready);
    RunPath(warp, path);
  }
  return ran;
}

// Returns whether there were any.
bool Block::WakeSleepers() {
  bool woke = false;
  for (WarpState& warp : warps_) {
    for (Path& path : warp.paths) woke |= std::exchange(path.sleep, {}).lasts();
  }
  return woke;
}

// Names every place where warps wait. One that waits for registers is the likeliest cause, and then
// one that waits on an mbarrier.
void Block::FailStuck() {
  const Program& program = *launch_->program;
  struct Wait {
    int blame;
    FaultKind kind;
    int instruction;
    std::string words;
  };
  std::vector<Wait> waits;
  const auto add = [&](Wait wait) {
    if (std::ranges::count(waits, wait.instruction, &Wait::instruction) > 0) return;
    waits.push_back(std::move(wait));
  };
  for (const WarpState& warp : warps_) {
    for (const Path& path : warp.paths) {
      if (!path.sleep.lasts()) continue;
      add({1, FaultKind::kHang, path.next - 1,
           Format("warp %d waits without end on ", warp.index) + path.sleep.mbarrier->Describe()});
    }
    if (warp.parked_at == nullptr) continue;
    const int instruction = warp.parked_at->index;
    if (warpgroups_.LacksRegisters(warp)) {
      add({0, FaultKind::kBadSetmaxnreg, instruction,
           Format("warp %d waits for registers that no warpgroup gives up", warp.index)});
    } else {
      add({2, FaultKind::kDivergence, instruction,
           Format("warp %d waits at a barrier that too few threads reach", warp.index)});
    }
  }
  std::ranges::stable_sort(waits, {}, &Wait::blame);
  running_ = waits.front().instruction;
  Failure failure = {waits.front().kind, waits.front().words};
  for (size_t i = 1; i < waits.size(); ++i) {
    failure.message += "\n  and " + waits[i].words + ": " + program.Describe(waits[i].instruction);
  }
  throw Failure(std::move(failure));
}

void Block::CheckReachable(SharedAddress address) const {
  if (address.rank >= launch_->cluster_blocks()) {
    Fail(FaultKind::kOutOfBounds, "the cluster has no block %d", address.rank);
  }
  if (barriers_.LiveWarpsOf(address.rank) == 0) {
    Fail(FaultKind::kOutOfBounds, "block %d of the cluster has exited", address.rank);
  }
}

void Block::Join(WarpState& warp, Path path) {
  if (path.lanes == 0) return;
  const auto place = std::ranges::lower_bound(warp.paths, path.next, {}, &Path::next);
  if (place != warp.paths.end() && place->next == path.next) {
    *place = {path.next, place->lanes | path.lanes};
  } else {
    warp.paths.insert(place, path);
  }
}

void Block::RunPath(WarpState& warp, Path path) {
  const Instruction* const instructions = launch_->program->instructions.data();
  const auto ahead = std::ranges::upper_bound(warp.paths, path.next, {}, &Path::next);
  const int meeting = ahead == warp.paths.end() ? INT_MAX : ahead->next;
  Counters* const counters = counters_;
  int next = path.next;
  while (next != meeting) {
    const Instruction& instruction = instructions[next];
    Mask lanes = path.lanes;
    if (instruction.guard != kNoSlot) {
      const Mask guard = TrueLanes(warp.registers[instruction.guard]);
      lanes &= instruction.guard_negated ? ~guard : guard;
    }
    const bool collective = instruction.flow >= Flow::kMembers;
    if (collective && lanes != 0 && lanes != warp.live &&
        (AwaitedLanes(warp, instruction, lanes) & ~lanes) != 0) {
      Join(warp, {next, lanes, true});
      return Join(warp, {next + 1, path.lanes & ~lanes});
    }
    if (counters != nullptr) counters->CountInstruction(next, warp.wgmma_registers.in_flight());
    running_ = next++;
    if (lanes == 0) continue;
    if (instruction.run != nullptr) {
      if (instruction.watched) warp.wgmma_registers.Touch(instruction);
      instruction.run(warp, instruction, lanes);
      if (instruction.flow != Flow::kNext && (warp.parked_at || sleep_.mbarrier)) break;
    } else if (instruction.flow == Flow::kExit) {
      Exit(warp, lanes);
      return Join(warp, {next, path.lanes & ~lanes});
    } else if (instruction.flow == Flow::kBranch) {
      if (--branches_left_ < 0) Fail(FaultKind::kHang, "warp %d loops without end", warp.index);
      if (lanes != warp.live) {
        Join(warp, {static_cast<int>(instruction.offset), lanes});
        return Join(warp, {next, path.lanes & ~lanes});
      }
      next = instruction.offset;
    }
  }
  Join(warp, {next, path.lanes, false, std::exchange(sleep_, {})});
}

void Block::Exit(WarpState& warp, Mask lanes) {
  if (launch_->program->uses_async_proxy) memory_.async_proxy().CheckExit(warp.index, lanes);
  warp.live &= ~lanes;
  for (Path& path : warp.paths) path.waiting = false;
  if (warp.live == 0) barriers_.Exit(warp);
}

}  // namespace weft::gpusim
