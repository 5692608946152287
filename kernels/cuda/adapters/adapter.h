#pragma once

#include <cstddef>

#include "kernels/backend.h"
#include "kernels/cuda/adapters/kernels.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"

namespace weft::cuda {

// It has a context of its own, so that neither its upload nor a failure touches running steps.
class DeviceAdapter final : public Adapter {
 public:
  // Rounds the weights to `dtype`, the activations' type.
  static LoadedAdapter Load(const DeviceInfo& device, const AdapterWeights& weights, DType dtype);

  explicit DeviceAdapter(const DeviceInfo& device) : context_(device) {}
  ~DeviceAdapter() override { context_.Bind(); }

  size_t bytes() const override { return values_.bytes() + sites_.bytes(); }
  const DeviceSite* sites() const { return sites_.as<DeviceSite>(); }

 private:
  Context context_;
  Memory values_;
  Memory sites_;
};

}  // namespace weft::cuda
