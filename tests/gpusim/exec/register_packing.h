// PTX names a new register for nearly every value. Packing those that are never live together into
// one slot keeps a warp's registers in the host's cache.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

struct Packing {
  std::vector<Slot> slot_of;  // For each register.
  int slots = 0;
};

// The instructions' operands are indexes into `register_bits`; any beyond it are ignored. `written`
// has, for each instruction, a bit for each operand that it writes.
Packing PackRegisters(const std::vector<Instruction>& instructions,
                      const std::vector<uint16_t>& written, const std::vector<int>& register_bits);

}  // namespace weft::gpusim
