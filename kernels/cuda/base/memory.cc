#include "kernels/cuda/base/memory.h"

#include <string>

#include "kernels/tensor.h"

namespace weft::cuda {
namespace {

std::string Mebibytes(size_t bytes) {
  return std::to_string(CeilDiv(bytes, size_t{1} << 20)) + " MiB";
}

}  // namespace

Memory Memory::OnDevice(Context& context, size_t bytes, std::string_view purpose) {
  if (!context.ok() || bytes == 0) return {};
  void* data = nullptr;
  const cudaError_t result = cudaMalloc(&data, bytes);
  if (result == cudaSuccess) return {data, bytes, {&context, cudaFree}};

  size_t available = 0;
  size_t total = 0;
  if (result == cudaErrorMemoryAllocation && cudaMemGetInfo(&available, &total) == cudaSuccess) {
    context.Fail("cuda:" + std::to_string(context.device().ordinal) +
                 " is out of memory: " + Mebibytes(bytes) + " needed for " + std::string(purpose) +
                 ", " + Mebibytes(available) + " free of " + Mebibytes(total));
  }
  context.Check(result, "allocating " + Mebibytes(bytes) + " for " + std::string(purpose));
  return {};
}

Memory Memory::Zeroed(Context& context, size_t bytes, std::string_view purpose) {
  Memory memory = OnDevice(context, bytes, purpose);
  context.Fill(memory.as<void>(), 0, memory.bytes());
  return memory;
}

Memory Memory::Pinned(Context& context, size_t bytes, std::string_view purpose) {
  if (!context.ok() || bytes == 0) return {};
  void* data = nullptr;
  if (!context.Check(
          cudaMallocHost(&data, bytes),
          "pinning " + Mebibytes(bytes) + " of host memory for " + std::string(purpose))) {
    return {};
  }
  return {data, bytes, {&context, cudaFreeHost}};
}

}  // namespace weft::cuda
