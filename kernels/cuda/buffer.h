#pragma once

#include <cstddef>
#include <span>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"

namespace weft::cuda {

class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(Context& context, DType dtype, int rows, int columns);

  size_t bytes() const override { return memory_.bytes(); }
  Tensor tensor() const override { return tensor_; }

 private:
  Memory memory_;
  Tensor tensor_;
};

// As Backend::Upload and Backend::Download.
void Upload(Context& context, std::span<const float> values, Tensor to);
void Download(Context& context, Tensor from, std::span<float> values);

}  // namespace weft::cuda
