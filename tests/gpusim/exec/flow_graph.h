#pragma once

#include <vector>

#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

struct BasicBlock {
  int begin = 0;
  int end = 0;
  std::vector<int> successors;
  std::vector<int> predecessors;
};

// In the order of the instructions, of which the last must be an exit.
std::vector<BasicBlock> FindBasicBlocks(const std::vector<Instruction>& instructions);

// For each instruction, the first instruction of every loop that holds it, outermost first.
std::vector<std::vector<int>> FindLoops(const std::vector<Instruction>& instructions);

}  // namespace weft::gpusim
