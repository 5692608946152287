#include "kernels/cuda/buffer.h"

#include <vector>

#include "kernels/check.h"
#include "kernels/half.h"

namespace weft::cuda {
namespace {

// Calls `copy(device, host, bytes)` for each contiguous run of a view.
template <typename Copy>
void ForEachRun(Tensor tensor, std::vector<std::byte>& host, const Copy& copy) {
  if (tensor.stride == tensor.columns) return copy(tensor.data, host.data(), host.size());
  const size_t row_bytes = tensor.columns * SizeOf(tensor.dtype);
  for (int row = 0; row < tensor.rows; ++row) {
    copy(tensor.Rows(row, 1).data, host.data() + row * row_bytes, row_bytes);
  }
}

std::vector<std::byte> HostBytesFor(Tensor tensor, size_t values) {
  WEFT_CHECK(values == static_cast<size_t>(tensor.rows) * tensor.columns);
  return std::vector<std::byte>(values * SizeOf(tensor.dtype));
}

}  // namespace

DeviceBuffer::DeviceBuffer(Context& context, DType dtype, int rows, int columns) {
  const size_t row_bytes = RoundUp<size_t>(columns * SizeOf(dtype), 16);
  memory_ = Memory::OnDevice(context, rows * row_bytes, "activations");
  tensor_ = {memory_.as<void>(), dtype, rows, columns,
             static_cast<int64_t>(row_bytes / SizeOf(dtype))};
}

void Upload(Context& context, std::span<const float> values, Tensor to) {
  std::vector<std::byte> host = HostBytesFor(to, values.size());
  for (size_t i = 0; i < values.size(); ++i) StoreFloat(values[i], host.data(), to.dtype, i);
  ForEachRun(to, host, [&](void* device, const void* run, size_t bytes) {
    context.CopyToDevice(device, run, bytes);
  });
}

void Download(Context& context, Tensor from, std::span<float> values) {
  std::vector<std::byte> host = HostBytesFor(from, values.size());
  ForEachRun(from, host, [&](const void* device, void* run, size_t bytes) {
    context.CopyToHost(run, device, bytes);
  });
  for (size_t i = 0; i < values.size(); ++i) values[i] = LoadFloat(host.data(), from.dtype, i);
}

}  // namespace weft::cuda
