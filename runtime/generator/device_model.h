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
  // Plans the memory, allocates it, and then proves that the device keeps the invariance rule.
  static absl::StatusOr<std::unique_ptr<DeviceModel>> Load(std::shared_ptr<Backend> backend,
                                                           const ModelFiles& files,
                                                           const GeneratorOptions& options);

  SchedulerOptions scheduling(const GeneratorOptions& options) const;

  std::shared_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  BatchLimits limits;
  CachePlan cache;
  int pages = 0;
  size_t adapter_room = 0;  // What the cache has left for the adapters that are loaded later.
  int proof_tokens = 0;
  std::unique_ptr<Pipeline> pipeline;
};

}  // namespace weft
