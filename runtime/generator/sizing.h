// How large the batches, the context and the KV pool are.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/generator/options.h"
#include "runtime/model/config.h"

namespace weft {

// The context may yet shrink to fit a pool that is sized from the free memory.
absl::StatusOr<BatchLimits> PlanBatches(const GeneratorOptions& options, const ModelConfig& config,
                                        DeviceKind device);

// `memory` is what is left once all else is allocated. `shape` lacks only its number of pages.
absl::StatusOr<int> PlanPages(const GeneratorOptions& options, const BatchLimits& limits,
                              const KvCacheShape& shape, DeviceKind device, DeviceMemory memory);

// Up to about so many rows, a step mostly waits for the weights.
constexpr int CheapRows(DeviceKind device) { return device == DeviceKind::kCpu ? 8 : 32; }

}  // namespace weft
