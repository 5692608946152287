#pragma once

#include <memory>
#include <vector>

#include "kernels/backend.h"

namespace weft {

enum class InstructionSet { kPortable, kAvx2 };

// Those that this build and this processor can run, fastest first.
std::vector<InstructionSet> SupportedInstructionSets();

// Activations are f32. The thread that submits a batch is one of the `threads`.
std::unique_ptr<Backend> OpenCpuBackend(InstructionSet instruction_set, int threads);

}  // namespace weft
