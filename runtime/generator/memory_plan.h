// Refuses whatever cannot fit on a device, before any weight is read.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/generator/options.h"
#include "runtime/model/blueprint.h"
#include "runtime/model/cache_plan.h"
#include "runtime/model/weight_plan.h"

namespace weft {

// The number of pages is settled later, from the memory that is really left.
struct MemoryPlan {
  BatchLimits limits;
  CachePlan cache;
};

// Errors call the model `source`.
absl::StatusOr<MemoryPlan> PlanMemory(const std::string& source, const Blueprint& model,
                                      const WeightPlan& weights, const Backend& backend,
                                      const GeneratorOptions& options);

// The same checks, when the folder holds only settings and the weights' files have that size.
absl::Status CheckSettingsFit(const Blueprint& model, int64_t file_bytes, const Backend& backend,
                              const GeneratorOptions& options);

}  // namespace weft
