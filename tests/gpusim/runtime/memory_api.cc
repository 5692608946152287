// The CUDA runtime's calls that allocate, copy and fill memory.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "kernels/tensor.h"
#include "tests/gpusim/failure.h"
#include "tests/gpusim/runtime/device.h"

namespace weft::gpusim {
namespace {

uint64_t AddressOf(const void* pointer) { return std::bit_cast<uint64_t>(pointer); }
bool IsOnDevice(const void* pointer) { return IsIn(Space::kGlobal, AddressOf(pointer)); }

size_t FreeBytes(const Device& device) {
  const size_t total = device.settings.memory_bytes;
  return total - std::min(total, device.memory.bytes_in_use());
}

// The device's address for a pointer to its own or to pinned memory, or 0 for pageable memory.
uint64_t DeviceAddressOf(const Device& device, const void* pointer) {
  if (IsOnDevice(pointer)) return AddressOf(pointer);
  const auto after = device.pinned.upper_bound(static_cast<const std::byte*>(pointer));
  if (after == device.pinned.begin()) return 0;
  const auto& [start, address] = *std::prev(after);
  const size_t offset = AddressOf(pointer) - AddressOf(start);
  return offset < device.memory.SizeAt(address) ? address + offset : 0;
}

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};

void CheckSides(const Copy& copy, cudaMemcpyKind kind) {
  if (kind == cudaMemcpyDefault) return;
  const auto check = [](const void* pointer, bool on_device, const char* role) {
    if (IsOnDevice(pointer) == on_device) return;
    Fail(FaultKind::kWrongSide, "a copy's %s is a %s pointer, against its cudaMemcpyKind", role,
         on_device ? "host" : "device");
  };
  check(copy.to, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice, "target");
  check(copy.from, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice, "source");
}

// As on a GPU, pageable memory is read or written before the call returns, and pinned memory only
// when the stream gets there.
void EnqueueCopy(Device& device, const Copy& copy, cudaMemcpyKind kind, cudaStream_t stream) {
  if (copy.bytes == 0) return;
  CheckSides(copy, kind);
  GlobalMemory& memory = device.memory;
  const uint64_t to = DeviceAddressOf(device, copy.to);
  const uint64_t from = DeviceAddressOf(device, copy.from);
  if (to != 0) memory.Check(to, copy.bytes);
  if (from != 0) memory.Check(from, copy.bytes);
  if (to == 0 || from == 0) device.streams.ForbidInCapture(stream, "pageable memory is copied");

  std::vector<std::byte> staged;
  if (from == 0) {
    const auto* source = static_cast<const std::byte*>(copy.from);
    staged.assign(source, source + copy.bytes);
  }
  device.streams.Enqueue(stream, [=, &memory, staged = std::move(staged)] {
    std::memmove(to == 0 ? copy.to : memory.Range(to, copy.bytes),
                 from == 0 ? staged.data() : memory.Range(from, copy.bytes), copy.bytes);
  });
  if (to == 0) device.streams.Synchronize(stream);
}

// Even this may return before the bytes reach the device, unless they come from pinned memory.
void CopyAndWait(Device& device, const Copy& copy, cudaMemcpyKind kind) {
  device.streams.ForbidNearCapture("a synchronous copy is made");
  device.streams.Synchronize(nullptr);
  EnqueueCopy(device, copy, kind, nullptr);
  const bool from_pinned = !IsOnDevice(copy.from) && DeviceAddressOf(device, copy.from) != 0;
  if (from_pinned || !IsOnDevice(copy.to)) device.streams.Synchronize(nullptr);
}

}  // namespace

extern "C" {

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return Call([&](Device& device) {
    *available = FreeBytes(device);
    *total = device.settings.memory_bytes;
  });
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return Call([&](Device& device) {
    device.streams.ForbidNearCapture("cudaMalloc is called");
    RefuseUnless(bytes <= FreeBytes(device), cudaErrorMemoryAllocation);
    *pointer = bytes == 0 ? nullptr : std::bit_cast<void*>(device.memory.Allocate(bytes));
    RefuseUnless(bytes == 0 || *pointer != nullptr, cudaErrorMemoryAllocation);
  });
}

cudaError_t cudaFree(void* pointer) {
  return Call([&](Device& device) {
    if (pointer == nullptr) return;
    device.streams.ForbidNearCapture("cudaFree is called");
    if (!IsOnDevice(pointer)) Fail(FaultKind::kWrongSide, "cudaFree is given a host pointer");
    device.streams.SynchronizeAll();
    if (!device.memory.Free(AddressOf(pointer))) {
      Fail(FaultKind::kOutOfBounds, "cudaFree is given %p, where no allocation starts", pointer);
    }
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return Call([&](Device& device) {
    constexpr size_t kAlignment = 256;
    device.streams.ForbidNearCapture("pinned memory is allocated");
    auto* host =
        static_cast<std::byte*>(std::aligned_alloc(kAlignment, RoundUp(bytes + 1, kAlignment)));
    RefuseUnless(host != nullptr, cudaErrorMemoryAllocation);
    device.pinned[host] = device.memory.Map(host, bytes);
    *pointer = std::memset(host, kPoison, bytes);
  });
}

cudaError_t cudaFreeHost(void* pointer) {
  return Call([&](Device& device) {
    if (pointer == nullptr) return;
    device.streams.ForbidNearCapture("cudaFreeHost is called");
    device.streams.SynchronizeAll();
    const auto pinned = device.pinned.extract(static_cast<std::byte*>(pointer));
    if (pinned.empty()) Fail(FaultKind::kWrongSide, "cudaFreeHost is given no pinned memory");
    device.memory.Free(pinned.mapped());
    std::free(pointer);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Call([&](Device& device) { EnqueueCopy(device, {to, from, bytes}, kind, stream); });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return Call([&](Device& device) { CopyAndWait(device, {to, from, bytes}, kind); });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return Call([&](Device& device) {
    if (bytes == 0) return;
    GlobalMemory& memory = device.memory;
    memory.Check(AddressOf(pointer), bytes);
    device.streams.Enqueue(stream, [=, &memory] { memory.Fill(AddressOf(pointer), bytes, value); });
  });
}

cudaError_t cudaMemset(void* pointer, int value, size_t bytes) {
  return cudaMemsetAsync(pointer, value, bytes, nullptr);
}

}  // extern "C"
}  // namespace weft::gpusim
