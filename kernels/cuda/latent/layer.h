// The weights of latent attention on the device.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/latent/kernels.h"
#include "kernels/cuda/ops/norm.h"

namespace weft::cuda::latent {

// Why no kernel fits that shape, if none does.
std::optional<std::string> Refuse(const LatentShape& shape);

class DeviceLatent : public LatentLayer {
 public:
  // A shape that is refused fails the context.
  DeviceLatent(Context& context, const LatentWeights& weights, DType dtype);

  size_t bytes() const override { return norm_.bytes() + keys_.bytes() + values_.bytes(); }
  const LatentShape& shape() const { return shape_; }
  float scale() const { return scale_; }
  const DeviceNorm& norm() const { return norm_; }
  // From a query to the latent, and from the latent to a value.
  HeadMatrices keys() const { return {keys_.as<uint32_t>(), shape_.key_size, kLatent}; }
  HeadMatrices values() const { return {values_.as<uint32_t>(), kLatent, shape_.value_size}; }

 private:
  LatentShape shape_;
  float scale_;
  DeviceNorm norm_;
  Memory keys_;
  Memory values_;
};

}  // namespace weft::cuda::latent
