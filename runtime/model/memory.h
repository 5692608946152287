// What a model takes of a device's memory beside its weights, and whether it all fits.
#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/model/blueprint.h"
#include "runtime/model/weight_plan.h"

namespace weft {

// Its type and its size. It points nowhere.
Tensor ShapeOf(const ScratchSpec& spec, const Traits& traits, const BatchLimits& limits);

// The rows that a step works in, and the rotary tables.
size_t WorkspaceBytes(const Blueprint& blueprint, const Traits& traits, const BatchLimits& limits);

// The most that a loaded model will leave for its cache. Refuses one that the back end cannot run,
// or has no room for.
absl::StatusOr<DeviceMemory> MemoryLeftBy(const std::string& source, const Blueprint& blueprint,
                                          const WeightPlan& weights, const BatchLimits& limits,
                                          const Backend& backend);

}  // namespace weft
