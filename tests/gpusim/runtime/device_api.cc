// The CUDA runtime's calls about the device and about errors.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "tests/gpusim/runtime/device.h"

namespace weft::gpusim {
namespace {

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* description;
};

#define WEFT_ERROR(error, description) {error, #error, description}
constexpr ErrorText kErrorTexts[] = {
    WEFT_ERROR(cudaSuccess, "no error"),
    WEFT_ERROR(cudaErrorInvalidValue, "invalid argument"),
    WEFT_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    WEFT_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    WEFT_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
    WEFT_ERROR(cudaErrorInsufficientDriver, "the driver is too old for this CUDA runtime"),
    WEFT_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    WEFT_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    WEFT_ERROR(cudaErrorNoKernelImageForDevice, "no kernel image is available for the device"),
    WEFT_ERROR(cudaErrorInvalidPtx, "the simulator does not know this PTX"),
    WEFT_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    WEFT_ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    WEFT_ERROR(cudaErrorNotReady, "device not ready"),
    WEFT_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    WEFT_ERROR(cudaErrorMisalignedAddress, "misaligned address"),
    WEFT_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    WEFT_ERROR(cudaErrorNotSupported, "operation not supported"),
    WEFT_ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted during capture"),
    WEFT_ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error invalidated the capture"),
    WEFT_ERROR(cudaErrorUnknown, "unknown error"),
};
#undef WEFT_ERROR

const ErrorText& TextOf(cudaError_t error) {
  return *std::ranges::find(kErrorTexts, std::end(kErrorTexts) - 1, error, &ErrorText::error);
}

cudaDeviceProp PropertiesOf(const Device& device, int ordinal) {
  RefuseUnless(ordinal == 0, cudaErrorInvalidDevice);
  const Chip& chip = device.chip();
  cudaDeviceProp properties = {};
  std::snprintf(properties.name, sizeof properties.name, "Simulated sm_%d", chip.architecture);
  properties.major = chip.architecture / 10;
  properties.minor = chip.architecture % 10;
  properties.totalGlobalMem = device.settings.memory_bytes;
  properties.multiProcessorCount = chip.multiprocessors;
  properties.maxThreadsPerMultiProcessor = chip.threads_per_multiprocessor;
  properties.maxThreadsPerBlock = kMaxBlockThreads;
  properties.warpSize = kLanes;
  properties.sharedMemPerBlock = kSharedBytesWithoutOptIn;
  properties.sharedMemPerBlockOptin = chip.shared_kb_per_block << 10;
  properties.sharedMemPerMultiprocessor = chip.shared_kb_per_multiprocessor << 10;
  properties.l2CacheSize = device.settings.l2_bytes.value_or(chip.l2_mb << 20);
  std::ranges::copy(kMaxBlockSize, properties.maxThreadsDim);
  std::ranges::copy(kMaxGridSize, properties.maxGridSize);
  return properties;
}

int AttributeOf(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  const std::pair<cudaDeviceAttr, size_t> attributes[] = {
      {cudaDevAttrComputeCapabilityMajor, properties.major},
      {cudaDevAttrComputeCapabilityMinor, properties.minor},
      {cudaDevAttrMultiProcessorCount, properties.multiProcessorCount},
      {cudaDevAttrMaxThreadsPerMultiProcessor, properties.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxThreadsPerBlock, properties.maxThreadsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, properties.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, properties.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, properties.sharedMemPerMultiprocessor},
      {cudaDevAttrL2CacheSize, properties.l2CacheSize},
  };
  for (const auto& [known, value] : attributes) {
    if (known == attribute) return value;
  }
  throw Refusal{cudaErrorNotSupported};
}

}  // namespace

extern "C" {

const char* cudaGetErrorName(cudaError_t error) { return TextOf(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return TextOf(error).description; }

cudaError_t cudaPeekAtLastError() {
  Call([](Device&) {});
  return LastError();
}

cudaError_t cudaGetLastError() {
  cudaPeekAtLastError();
  return std::exchange(LastError(), cudaSuccess);
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CurrentSettings().driver_version.value_or(CUDART_VERSION);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return Call([&](Device&) { *count = 1; });
}

cudaError_t cudaGetDevice(int* ordinal) {
  return Call([&](Device&) { *ordinal = 0; });
}

cudaError_t cudaSetDevice(int ordinal) {
  return Call([&](Device&) { RefuseUnless(ordinal == 0, cudaErrorInvalidDevice); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return Call([&](Device& device) { *properties = PropertiesOf(device, ordinal); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return Call(
      [&](Device& device) { *value = AttributeOf(PropertiesOf(device, ordinal), attribute); });
}

}  // extern "C"
}  // namespace weft::gpusim
