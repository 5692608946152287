#include "tests/gpusim/exec/block.h"

#include <algorithm>
#include <cinttypes>
#include <climits>
#include <cstring>
#include <numeric>

#include "kernels/tensor.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

// A block that takes more is taken to spin on one that will never run.
constexpr int64_t kMaxBranches = 20'000'000;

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

uint32_t Coordinate(int64_t index, const std::array<uint32_t, 3>& size, int axis) {
  for (int lower = 0; lower < axis; ++lower) index /= size[lower];
  return index % size[axis];
}

bool IsBlockIndex(int special) { return special >= kBlockIndex && special < kGridSize; }

// Of any but the block's index.
uint32_t ValueOf(int special, const Launch& launch, Thread thread) {
  if (special < kBlockSize) return Coordinate(thread.index(), launch.block, special);
  if (special < kBlockIndex) return launch.block[special - kBlockSize];
  if (special < kLaneIndex) return launch.grid[special - kGridSize];
  if (special == kLaneIndex) return thread.lane;
  const Mask below = Bit(thread.lane) - 1;
  const Mask up_to = below | Bit(thread.lane);
  const Mask masks[] = {below, up_to, ~up_to, ~below};
  return masks[special - kLanesBelow];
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
  std::vector<int64_t> blocks = Sequence(launch.blocks());
  Shuffle(blocks, seed);
  blocks.resize(std::min(launch.blocks(), block_limit));
  std::vector<int64_t> warp_order = Sequence(warps_.size());
  for (const int64_t block : blocks) {
    BeginBlock(block);
    Shuffle(warp_order, seed);
    try {
      RunBlock(warp_order);
    } catch (Failure& failure) {
      const Program& program = *launch.program;
      failure.message +=
          Format("\n  in block %" PRId64 " (%u, %u, %u): ", block,
                 Coordinate(block, launch.grid, 0), Coordinate(block, launch.grid, 1),
                 Coordinate(block, launch.grid, 2)) +
          program.Describe(running_);
      if (failure.other_instruction >= 0) {
        failure.message += "\n  the other: " + program.Describe(failure.other_instruction);
      }
      failure.message += "\n  kernel " + program.name;
      throw;
    }
    if (counters != nullptr) counters->EndBlock();
  }
}

void Block::BeginLaunch() {
  const Program& program = *launch_->program;
  const int threads = launch_->threads();
  memory_.BeginLaunch(*launch_, counters_);
  warps_.resize(CeilDiv(threads, kLanes));
  registers_.resize(std::max(registers_.size(), warps_.size() * program.slots));
  for (int index = 0; index < warps_.size(); ++index) {
    WarpState& warp = warps_[index];
    warp.registers = &registers_[static_cast<size_t>(index) * program.slots];
    warp.block = this;
    warp.index = index;
    warp.present = kAllLanes >> std::max(0, (index + 1) * kLanes - threads);
    for (const auto& [slot, value] : program.constants) warp.registers[slot] = Broadcast(value);
    for (const auto& [slot, special] : program.specials) {
      if (IsBlockIndex(special)) continue;
      for (int lane = 0; lane < kLanes; ++lane) {
        warp.registers[slot].word[lane] = ValueOf(special, *launch_, {index, lane});
      }
    }
  }
}

void Block::BeginBlock(int64_t block) {
  const Program& program = *launch_->program;
  ordering_.SyncBlock();
  memory_.BeginBlock(block);
  barriers_ = {};
  branches_left_ = kMaxBranches;
  live_warps_ = kAllLanes >> (kMaxWarps - warps_.size());
  for (WarpState& warp : warps_) {
    warp.live = warp.present;
    warp.paths.assign(1, {0, warp.live});
    warp.barrier = nullptr;
    std::memset(warp.registers, kPoison, program.variable_slots * sizeof(Lanes));
    for (const auto& [slot, special] : program.specials) {
      if (!IsBlockIndex(special)) continue;
      warp.registers[slot] = Broadcast(Coordinate(block, launch_->grid, special - kBlockIndex));
    }
  }
}

void Block::RunBlock(const std::vector<int64_t>& warp_order) {
  while (live_warps_ != 0) {
    bool ran = false;
    for (const int64_t index : warp_order) {
      WarpState& warp = warps_[index];
      ran |= warp.live != 0 && warp.barrier == nullptr;
      RunWarp(warp);
    }
    if (ran) continue;
    const WarpState& stuck = warps_[std::countr_zero(live_warps_)];
    running_ = stuck.barrier->index;
    Fail(FaultKind::kDivergence, "warp %d waits at a barrier that too few threads reach",
         stuck.index);
  }
}

void Block::RunWarp(WarpState& warp) {
  while (warp.live != 0 && warp.barrier == nullptr) {
    const auto ready = std::ranges::find(warp.paths, false, &Path::waiting);
    if (ready == warp.paths.end()) {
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
    if (counters != nullptr) counters->CountInstruction(next);
    running_ = next++;
    if (lanes == 0) continue;
    if (instruction.run != nullptr) {
      instruction.run(warp, instruction, lanes);
      if (collective && warp.barrier != nullptr) break;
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
  Join(warp, {next, path.lanes});
}

void Block::Exit(WarpState& warp, Mask lanes) {
  warp.live &= ~lanes;
  for (Path& path : warp.paths) path.waiting = false;
  if (warp.live != 0) return;
  live_warps_ &= ~Bit(warp.index);
  for (Barrier& barrier : barriers_) OpenIfComplete(barrier);
}

void Block::ArriveAtBarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (lanes != warp.present) {
    Fail(FaultKind::kDivergence, "only lanes %#x of warp %d reach a barrier", lanes, warp.index);
  }
  const uint32_t number = OperandOf(warp, instruction, 1)->word[0];
  const uint32_t threads = OperandOf(warp, instruction, 2)->word[0];
  if (number >= barriers_.size() || threads % kLanes != 0) {
    Fail(FaultKind::kOutOfBounds, "there is no barrier %u for %u threads", number, threads);
  }
  Barrier& barrier = barriers_[number];
  const bool elsewhere = threads == 0 && barrier.instruction != instruction.index;
  if (barrier.arrived != 0 &&
      (barrier.threads != threads || elsewhere || (barrier.arrived & Bit(warp.index)))) {
    throw Failure{FaultKind::kDivergence,
                  Format("warp %d and warp %d disagree about barrier %u", warp.index,
                         std::countr_zero(barrier.arrived), number),
                  barrier.instruction};
  }
  barrier.threads = threads;
  barrier.instruction = instruction.index;
  barrier.arrived |= Bit(warp.index);
  barrier.predicates += std::popcount(lanes);
  barrier.true_predicates += std::popcount(lanes & TrueLanes(*OperandOf(warp, instruction, 3)));
  ordering_.Arrive(warp.index, barrier.view);
  if (static_cast<BarrierKind>(instruction.variant) != BarrierKind::kArrive) {
    barrier.waiting |= Bit(warp.index);
    warps_[warp.index].barrier = &instruction;
  }
  OpenIfComplete(barrier);
}

void Block::OpenIfComplete(Barrier& barrier) {
  const int awaited = barrier.threads == 0 ? std::popcount(live_warps_) : barrier.threads / kLanes;
  if (barrier.arrived == 0 || std::popcount(barrier.arrived) != awaited) return;
  const bool whole_block = barrier.threads == 0 || std::popcount(barrier.waiting) == warps_.size();
  if (whole_block) ordering_.SyncBlock();
  ForEachLane(barrier.waiting, [&](int index) {
    WarpState& warp = warps_[index];
    ordering_.Leave(index, barrier.view);
    const auto kind = static_cast<BarrierKind>(warp.barrier->variant);
    uint32_t result = barrier.true_predicates;
    if (kind == BarrierKind::kAll) result = barrier.true_predicates == barrier.predicates;
    if (kind == BarrierKind::kAny) result = barrier.true_predicates > 0;
    *OperandOf(warp, *warp.barrier, 0) = Broadcast(result);
    warp.barrier = nullptr;
  });
  barrier = {};
}

}  // namespace weft::gpusim
