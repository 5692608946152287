#pragma once

#include "runtime/checkpoint/generation_defaults.h"
#include "runtime/generator/request.h"

namespace weft {

// Fills what a valid request leaves unset from the checkpoint's defaults, and then from the
// protocol's. Unless it says `ignore_eos`, adds the checkpoint's stop tokens and strings to its
// own.
void ApplyDefaults(const GenerationDefaults& defaults, GenerateRequest& request);

}  // namespace weft
