#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/generator/options.h"
#include "runtime/model/model_files.h"

namespace weft {

// The device that was asked for. Left to choose, it takes a GPU that can run the model, and
// otherwise logs why not and takes the CPU.
absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const GeneratorOptions& options,
                                                    const ModelFiles& files);

}  // namespace weft
