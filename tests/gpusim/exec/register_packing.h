// PTX names a new register for nearly every value. Packing those that are never live together into
// one slot keeps a warp's registers in the host's cache.
#pragma once

#include <vector>

#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

struct Packing {
  std::vector<Slot> slot_of;  // For each register.
  int slots = 0;
  // A wgmma's fragments, and the registers that they move to or from, have the first slots, and
  // share none.
  int watched_slots = 0;
};

// The instructions' operands are indexes into `register_bits`; any beyond it are ignored.
Packing PackRegisters(const std::vector<Instruction>& instructions,
                      const std::vector<int>& register_bits);

}  // namespace weft::gpusim
