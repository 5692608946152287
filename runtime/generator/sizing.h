// How many threads there are, and how large the batches, the context and the KV pool.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/generator/options.h"
#include "runtime/model/cache_plan.h"
#include "runtime/model/config.h"

namespace weft {

// --threads, or else as many as this process can keep busy.
int ThreadCount(const GeneratorOptions& options);

// Takes from `memory` what the initial adapters need, and room for later ones. Gives that room.
absl::StatusOr<size_t> SetAsideForAdapters(const AdapterOptions& options, DeviceMemory& memory);

// The context may yet shrink to fit a pool that is sized from the free memory.
absl::StatusOr<BatchLimits> PlanBatches(const GeneratorOptions& options, const ModelConfig& config,
                                        const Traits& traits);

// `memory` is what is left once all else is allocated.
absl::StatusOr<int> PlanPages(const GeneratorOptions& options, const BatchLimits& limits,
                              const CachePlan& cache, const Traits& traits, DeviceMemory memory);

// By a pool that is full of sequences of `context` tokens.
int TokensHeld(const CacheLayout& layout, int pages, int context);

}  // namespace weft
