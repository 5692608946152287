#pragma once

#include <memory>
#include <string>

#include "kernels/backend.h"

namespace weft {

struct CudaOpening {
  std::unique_ptr<Backend> backend;
  std::string why_not;  // Set when there is no back end: no CUDA in the build, no driver, old chip.
};

// `activations` is f16 or bf16.
CudaOpening OpenCudaBackend(int device, DType activations);

}  // namespace weft
