// Step::Norm and Step::NormSampleRows.
#pragma once

#include <cstddef>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/ops/kernels.h"

namespace weft::cuda {

class DeviceNorm : public NormLayer {
 public:
  DeviceNorm(Context& context, const NormWeights& weights);

  size_t bytes() const override { return scale_.bytes() + bias_.bytes(); }
  NormKind kind() const { return kind_; }
  int width() const { return width_; }
  float epsilon() const { return epsilon_; }
  const float* scale() const { return scale_.as<float>(); }
  NormView view() const { return {kind_, epsilon_, width_, scale(), bias_.as<float>()}; }

  // out[i] is the norm of in[i] or, given `samples` on the device, of in[samples[i].row].
  void Run(Context& context, Tensor in, Tensor out, Combine combine = Combine::kStore,
           const SampleRow* samples = nullptr) const;

 private:
  NormKind kind_;
  float epsilon_;
  int width_;
  Memory scale_;
  Memory bias_;
};

// A norm that is to be stored as activations, and has not run yet.
struct PendingNorm {
  const DeviceNorm* layer = nullptr;
  Tensor in;
  Tensor out;

  void Run(Context& context) const { layer->Run(context, in, out); }
  PendingNorm FirstRows(int count) const { return {layer, in.Rows(0, count), out.Rows(0, count)}; }
};

}  // namespace weft::cuda
