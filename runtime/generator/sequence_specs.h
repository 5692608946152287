#pragma once

#include <cstdint>
#include <vector>

#include "runtime/checkpoint/generation_defaults.h"
#include "runtime/engine/sequence_spec.h"
#include "runtime/generator/request.h"

namespace weft {

// The engine's work for a valid request: its first choices, or all of them, with the checkpoint's
// defaults in place of unset values. A choice that is left out has nothing to compute.
std::vector<SequenceSpec> MakeSequenceSpecs(const GenerateRequest& request, const TokenIds& prompt,
                                            uint64_t seed, const GenerationDefaults& defaults,
                                            int context);

}  // namespace weft
