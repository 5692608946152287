// One device, one stream, and the first error that either gave.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>

#include "kernels/cuda/options.h"

namespace weft::cuda {

struct DeviceInfo {
  int ordinal = 0;
  std::string name;
  int capability = 0;  // 80 for sm_80.
  int multiprocessors = 0;
  size_t shared_bytes_per_block = 0;  // With opt-in.
  size_t shared_bytes_per_multiprocessor = 0;
  size_t l2_bytes = 0;
};

// A __global__ function that takes one struct. A .cu file hands these out, and so the code that
// plans and launches can be plain C++.
template <typename Params>
struct Kernel {
  const char* name = nullptr;
  void (*function)(Params) = nullptr;
};

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;  // Dynamic.
};

class Context {
 public:
  explicit Context(DeviceInfo device, CudaOptions options = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const DeviceInfo& device() const { return device_; }
  cudaStream_t stream() const { return stream_; }

  const CudaSwitches& switches() const { return options_.switches; }
  void set_switches(const CudaSwitches& switches) { options_.switches = switches; }
  const CudaTuning& tuning() const { return options_.tuning; }

  void LogInfo(std::string_view line) const { options_.log_info(line); }
  void LogWarning(std::string_view line) const { options_.log_warning(line); }

  bool ok() const { return !failure_.has_value(); }
  const std::optional<std::string>& failure() const { return failure_; }
  // Only the first failure is kept. After it, every call below does nothing.
  void Fail(std::string reason);
  // Takes the result of a CUDA call, and returns ok(). `action` completes "while ...".
  bool Check(cudaError_t result, std::string_view action);
  // Forgets the failure, if it has left the device as it was, and returns ok().
  bool Recover();

  // Waits for an event, and returns ok(). If the time runs out, the context has failed and hangs.
  bool AwaitOrGiveUp(cudaEvent_t event, std::chrono::duration<double> patience);
  // Whether a kernel may never end. Freeing memory would wait for it.
  bool hangs() const { return hangs_; }

  // Makes this the calling thread's device.
  void Bind();

  // From sm_90 on, a kernel may start before the previous one has ended. Every kernel must
  // therefore call AwaitEarlierKernels() (ptx.cuh).
  template <typename Params>
  void Launch(const Kernel<Params>& kernel, const LaunchShape& shape,
              const std::type_identity_t<Params>& params) {
    Launch(kernel.name, reinterpret_cast<const void*>(kernel.function), shape, &params);
  }

  // These three wait for the stream, so host memory may be of any kind. Not for use in a step.
  void CopyToDevice(void* to, const void* from, size_t bytes);
  void CopyToHost(void* to, const void* from, size_t bytes);
  bool Synchronize();

  // Queues the setting of every byte.
  void Fill(void* to, int byte, size_t bytes);

 private:
  struct KernelState {
    bool overlaps = false;  // It was compiled with its wait for earlier kernels.
    size_t shared_bytes_allowed = 0;
  };

  void Launch(const char* name, const void* function, const LaunchShape& shape, const void* params);
  cudaError_t Prepare(const void* function, size_t shared_bytes, KernelState*& state);

  DeviceInfo device_;
  CudaOptions options_;
  cudaStream_t stream_ = nullptr;
  std::optional<std::string> failure_;
  bool hangs_ = false;
  std::unordered_map<const void*, KernelState> kernels_;
};

// Such as "out of memory (cudaErrorMemoryAllocation)".
std::string Describe(cudaError_t error);

}  // namespace weft::cuda
