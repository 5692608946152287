// Step::Norm and Step::NormSampleRows.
#pragma once

#include <cstddef>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"

namespace weft::cuda {

class DeviceNorm : public NormLayer {
 public:
  // Fails the context if the layer is wider than a block's registers hold: 16,384.
  DeviceNorm(Context& context, const NormWeights& weights);

  size_t bytes() const override { return scale_.bytes() + bias_.bytes(); }
  NormKind kind() const { return kind_; }
  int width() const { return width_; }
  float epsilon() const { return epsilon_; }
  const float* scale() const { return scale_.as<float>(); }

  // out[i] is the norm of in[i] or, given `samples` on the device, of in[samples[i].row]. It is
  // stored if `out` has 16 bits, and added if `out` is f32.
  void Run(Context& context, Tensor in, Tensor out, const SampleRow* samples = nullptr) const;

 private:
  NormKind kind_;
  float epsilon_;
  int width_;
  Memory scale_;
  Memory bias_;
};

}  // namespace weft::cuda
