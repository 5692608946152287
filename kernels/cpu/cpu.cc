#include "kernels/cpu/cpu.h"

namespace weft {

std::vector<InstructionSet> SupportedInstructionSets() { return {}; }

std::unique_ptr<Backend> OpenCpuBackend(InstructionSet /*instruction_set*/, int /*threads*/) {
  return nullptr;
}

}  // namespace weft
