#pragma once

#include <memory>
#include <vector>

#include "kernels/backend.h"

namespace weft {

enum class InstructionSet { kPortable, kAvx2, kAvx512, kNeon };

// Those that this build and this processor can run, fastest first.
std::vector<InstructionSet> SupportedInstructionSets();

// The processors that this process may run on, or fewer if its cgroup's quota is less.
int AvailableThreads();

inline constexpr Traits kCpuTraits = {.activations = DType::kF32,
                                      .prefers_int8_head = true,
                                      .batch_tokens = 512,
                                      .batch_sequences = 64,
                                      .cheap_rows = 8,
                                      .head_rows = 32,
                                      .proof_tokens = 8,
                                      .shares_memory = true};

// The thread that submits a batch is one of the `threads`.
std::unique_ptr<Backend> OpenCpuBackend(InstructionSet instruction_set, int threads);

}  // namespace weft
