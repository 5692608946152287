// Decides whether a GPU can be used, and says why not.
#include <cuda_runtime_api.h>

#include <optional>
#include <string>
#include <utility>

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/tuning/choices.h"

namespace weft {
namespace {

constexpr int kOldestCapability = 80;

std::string VersionName(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::optional<std::string> WhyNoDevice(int device) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "no NVIDIA driver was found";
  }
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver supports CUDA " + VersionName(driver) + ", and this binary needs " +
           VersionName(CUDART_VERSION / 1000 * 1000) + " or later";
  }
  if (result == cudaErrorNoDevice || (result == cudaSuccess && count == 0)) {
    return "the NVIDIA driver shows no GPU";
  }
  if (result != cudaSuccess) return "the NVIDIA driver did not start: " + cuda::Describe(result);
  if (device < 0 || device >= count) {
    return "there is no cuda:" + std::to_string(device) + ": the NVIDIA driver shows " +
           std::to_string(count) + (count == 1 ? " GPU" : " GPUs");
  }
  return std::nullopt;
}

cudaError_t LoadAnyKernel(DType activations) {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(
      &attributes,
      reinterpret_cast<const void*>(cuda::attention::AppendKernel(activations, 64).function));
}

}  // namespace

CudaOpening OpenCudaBackend(int device, DType activations, const CudaOptions& options) {
  if (auto reason = WhyNoDevice(device)) return {nullptr, std::move(*reason)};

  std::string subject = "cuda:" + std::to_string(device);
  cudaDeviceProp properties{};
  if (const cudaError_t result = cudaGetDeviceProperties(&properties, device)) {
    return {nullptr, subject + " cannot be queried: " + cuda::Describe(result)};
  }
  const cuda::DeviceInfo info{
      .ordinal = device,
      .name = properties.name,
      .capability = 10 * properties.major + properties.minor,
      .multiprocessors = properties.multiProcessorCount,
      .shared_bytes_per_block = properties.sharedMemPerBlockOptin,
      .shared_bytes_per_multiprocessor = properties.sharedMemPerMultiprocessor,
      .l2_bytes = static_cast<size_t>(properties.l2CacheSize)};
  subject += " (" + info.name + ") is sm_" + std::to_string(info.capability);
  if (info.capability < kOldestCapability) {
    return {nullptr, subject + ", and Weft needs sm_80 (Ampere) or later"};
  }

  std::unique_ptr<Backend> backend = cuda::MakeBackend(info, activations, options);
  if (auto failure = backend->failure()) return {nullptr, std::move(*failure)};
  if (const cudaError_t result = LoadAnyKernel(activations)) {
    return {nullptr, subject + ", and this binary has no code that loads on it: " +
                         cuda::Describe(result) + "; add " + std::to_string(info.capability) +
                         " to WEFT_CUDA_ARCHITECTURES and build again"};
  }
  return {std::move(backend), ""};
}

std::set<std::string> CudaCandidateNames() { return cuda::CandidateNames(); }

}  // namespace weft
