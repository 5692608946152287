#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"

namespace weft::cuda {

std::unique_ptr<Backend> MakeBackend(const DeviceInfo& device, DType activations,
                                     const CudaOptions& options);

}  // namespace weft::cuda
