#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/engine/scheduler.h"
#include "runtime/generator/options.h"
#include "runtime/model/model.h"
#include "runtime/model/model_files.h"

namespace weft {

// A model with all that it holds on its device, ready to take batches.
struct DeviceModel {
  // Allocates everything, the KV pool last, and runs a warm-up step. The pipeline points into the
  // result, which therefore stays where it is.
  static absl::StatusOr<std::unique_ptr<DeviceModel>> Load(std::unique_ptr<Backend> backend,
                                                           const ModelFiles& files,
                                                           const GeneratorOptions& options);

  SchedulerOptions scheduling(const GeneratorOptions& options) const;

  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  BatchLimits limits;
  KvCacheShape cache_shape;
  std::unique_ptr<KvCache> cache;
  std::unique_ptr<Pipeline> pipeline;
};

}  // namespace weft
