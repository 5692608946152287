#pragma once

#include <optional>

#include "kernels/cuda/base/context.h"

namespace weft::cuda {

// The first GPU, if there is one.
inline std::optional<DeviceInfo> FindDevice() {
  cudaDeviceProp device{};
  if (cudaGetDeviceProperties(&device, 0) != cudaSuccess) return std::nullopt;
  return DeviceInfo{.capability = 10 * device.major + device.minor,
                    .multiprocessors = device.multiProcessorCount,
                    .shared_bytes_per_block = device.sharedMemPerBlockOptin,
                    .shared_bytes_per_multiprocessor = device.sharedMemPerMultiprocessor};
}

}  // namespace weft::cuda
