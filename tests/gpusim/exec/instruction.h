#pragma once

#include <cstdint>
#include <vector>

#include "tests/gpusim/exec/lanes.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {

class Block;
struct Instruction;

using Slot = int32_t;  // An index into a warp's registers.
inline constexpr Slot kNoSlot = -1;

// What an instruction's handler sees of the warp that runs it.
struct Warp {
  Lanes* registers = nullptr;
  Block* block = nullptr;
  int index = 0;                           // In the cluster.
  int rank = 0;                            // Of its block in the cluster.
  Mask present = 0;                        // All lanes, but in the last warp of an odd-sized block.
  Mask live = 0;                           // Present, and not exited.
  const Instruction* parked_at = nullptr;  // Where it waits for other warps.
};

// Carries out an instruction for the lanes in the mask, which is never empty.
using Handler = void (*)(Warp&, const Instruction&, Mask);

enum class Flow : uint8_t {
  kNext,
  kBranch,  // To `offset`.
  kExit,
  kMaySleep,   // On an mbarrier.
  kMembers,    // Waits for the lanes that its last operand names.
  kWholeWarp,  // Waits for every lane.
};

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter };

// What a global access promises about other blocks' writes.
enum class Coherence : uint8_t {
  kPlain,
  kReadOnly,  // Nothing writes the address during the launch.
  kUncached,  // Bypasses L1.
  kAtomic,
};

struct MemoryMode {
  Space space = Space::kGeneric;
  Coherence coherence = Coherence::kPlain;
  uint8_t bytes = 0;  // For each thread.
  bool acquires = false;
  bool releases = false;
};

struct Instruction {
  Handler run = nullptr;
  Slot guard = kNoSlot;
  bool guard_negated = false;
  Flow flow = Flow::kNext;
  uint8_t operand_count = 0;
  MemoryMode memory;
  bool is_move = false;  // From one register of 32 bits to another.
  bool watched = false;  // It names a register that a wgmma may hold.
  uint16_t written = 0;  // A bit for each operand.
  uint32_t variant = 0;  // The handler's own.
  int32_t index = 0;
  Slot operands[14] = {};  // In the order in which they were decoded, lists flattened.
  int64_t offset = 0;
  int64_t second_offset = 0;
  Handler wrapped = nullptr;  // What `run` calls, if it only changes the rounding mode.
  // The registers that a wgmma holds until its wait: its accumulators, and then any of A.
  std::vector<Slot> fragments;
  int accumulators = 0;
};

inline Lanes* OperandOf(const Warp& warp, const Instruction& instruction, int position) {
  return warp.registers + instruction.operands[position];
}

inline void RequireWholeWarp(const Warp& warp, Mask lanes) {
  if (lanes == kAllLanes) return;
  Fail(FaultKind::kDivergence, "only lanes %#x of warp %d take part", lanes, warp.index);
}

}  // namespace weft::gpusim
