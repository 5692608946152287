// What a model takes of a device's memory beside its weights, and whether the weights fit.
#pragma once

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "runtime/model/blueprint.h"
#include "runtime/model/weight_plan.h"

namespace weft {

// Its type and its size. It points nowhere.
Tensor ShapeOf(const ScratchSpec& spec, const Traits& traits, const BatchLimits& limits);

// The rows that a step works in, and the rotary tables.
size_t WorkspaceBytes(const Blueprint& blueprint, const Traits& traits, const BatchLimits& limits);

// RESOURCE_EXHAUSTED, with a message that starts with `source`.
absl::Status CheckWeightsFit(const std::string& source, const WeightPlan& plan,
                             const Backend& backend);

}  // namespace weft
