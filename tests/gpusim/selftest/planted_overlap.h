// Kernels with mistakes in their use of griddepcontrol.wait. Each is correct for `fault` 0.
#pragma once

#include <cuda_runtime_api.h>

namespace weft::gpusim::planted {

// Each of 64 threads adds its word of `constants` to its word of `data`.
__global__ void WaitsInEveryThread(const int* constants, int* data, int fault);
__global__ void WaitsInOneThread(const int* constants, int* data, int fault);

}  // namespace weft::gpusim::planted
