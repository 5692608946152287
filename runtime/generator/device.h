#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/generator/options.h"
#include "runtime/model/model_files.h"

namespace weft {

DType GpuActivations(const GeneratorOptions& options, const ModelConfig& config);

// The device that was asked for. Left to choose, it takes a GPU that can run the model, and
// otherwise logs why not and takes the CPU.
absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const GeneratorOptions& options,
                                                    const Blueprint& model);

// Refuses a model that is too large for the device, before its weights are downloaded. The
// folder holds its settings, and `file_bytes` is the size of its weights' files.
absl::Status CheckModelFits(const GeneratorOptions& options, int64_t file_bytes);

}  // namespace weft
