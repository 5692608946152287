#include "kernels/cuda/base/context.h"

#include <thread>
#include <utility>

namespace weft::cuda {
namespace {

// Before CUDA 12.3, a graph cannot record that launches overlap.
bool GraphsKeepOverlap() {
  constexpr int kFirstVersion = 12030;
  int driver = 0;
  return CUDART_VERSION >= kFirstVersion && cudaDriverGetVersion(&driver) == cudaSuccess &&
         driver >= kFirstVersion;
}

}  // namespace

std::string Describe(cudaError_t error) {
  return std::string(cudaGetErrorString(error)) + " (" + cudaGetErrorName(error) + ")";
}

Context::Context(DeviceInfo device, CudaOptions options)
    : device_(std::move(device)), options_(std::move(options)) {
  Bind();
  if (ok()) Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
}

Context::~Context() {
  if (stream_ != nullptr && !hangs_) Check(cudaStreamDestroy(stream_), "destroying a stream");
}

void Context::Fail(std::string reason) {
  if (ok()) failure_ = std::move(reason);
}

bool Context::Check(cudaError_t result, std::string_view action) {
  if (result != cudaSuccess) {
    Fail("cuda:" + std::to_string(device_.ordinal) + " failed while " + std::string(action) + ": " +
         Describe(result));
  }
  return ok();
}

// A kernel's fault makes every later call fail, and a refused launch does not.
bool Context::Recover() {
  if (!hangs_ && cudaStreamSynchronize(stream_) == cudaSuccess) failure_.reset();
  return ok();
}

bool Context::AwaitOrGiveUp(cudaEvent_t event, std::chrono::duration<double> patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (ok()) {
    // Read first, so that a host which was held up does not blame the kernel.
    const bool is_late = std::chrono::steady_clock::now() > deadline;
    const cudaError_t result = cudaEventQuery(event);
    if (result != cudaErrorNotReady) return Check(result, "running kernels");
    if (is_late) {
      hangs_ = true;
      Fail("cuda:" + std::to_string(device_.ordinal) + " did not finish a kernel in " +
           std::to_string(std::chrono::round<std::chrono::milliseconds>(patience).count()) + " ms");
    }
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  return false;
}

void Context::Bind() { Check(cudaSetDevice(device_.ordinal), "selecting the device"); }

void Context::CopyToDevice(void* to, const void* from, size_t bytes) {
  if (!ok() || bytes == 0) return;
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_), "copying to the device");
  Synchronize();
}

void Context::CopyToHost(void* to, const void* from, size_t bytes) {
  if (!ok() || bytes == 0) return;
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_), "copying to the host");
  Synchronize();
}

bool Context::Synchronize() {
  return ok() && Check(cudaStreamSynchronize(stream_), "running kernels");
}

void Context::Fill(void* to, int byte, size_t bytes) {
  if (ok() && bytes > 0) Check(cudaMemsetAsync(to, byte, bytes, stream_), "filling memory");
}

cudaError_t Context::Prepare(const void* function, size_t shared_bytes, KernelState*& state) {
  const auto [entry, is_new] = kernels_.try_emplace(function);
  state = &entry->second;
  if (is_new) {
    cudaFuncAttributes attributes{};
    const cudaError_t result = cudaFuncGetAttributes(&attributes, function);
    if (result != cudaSuccess) return result;
    // The code decides, and not the chip: a newer chip may run what was compiled for sm_80.
    state->overlaps = attributes.ptxVersion >= 90 && GraphsKeepOverlap();
    state->shared_bytes_allowed = attributes.maxDynamicSharedSizeBytes;
  }
  if (shared_bytes <= state->shared_bytes_allowed) return cudaSuccess;
  state->shared_bytes_allowed = shared_bytes;
  return cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              static_cast<int>(shared_bytes));
}

void Context::Launch(const char* name, const void* function, const LaunchShape& shape,
                     const void* params) {
  if (!ok()) return;
  KernelState* state = nullptr;
  cudaError_t result = Prepare(function, shape.shared_bytes, state);
  if (result == cudaSuccess) {
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{
        .gridDim = shape.grid,
        .blockDim = shape.block,
        .dynamicSmemBytes = shape.shared_bytes,
        .stream = stream_,
        .attrs = &overlap,
        .numAttrs = state->overlaps && switches().dependent_launch ? 1u : 0u};
    void* arguments[] = {const_cast<void*>(params)};
    result = cudaLaunchKernelExC(&config, function, arguments);
  }
  if (result != cudaSuccess) Check(result, std::string("launching ") + name);
}

}  // namespace weft::cuda
