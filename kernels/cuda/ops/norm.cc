#include "kernels/cuda/ops/norm.h"

#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/ops/kernels.h"

namespace weft::cuda {
namespace {

Memory UploadPadded(Context& context, std::vector<float> values) {
  values.resize(RoundUp(values.size(), size_t{4}));
  return Memory::CopyOf(context, values, "a norm's weights");
}

}  // namespace

DeviceNorm::DeviceNorm(Context& context, const NormWeights& weights)
    : kind_(weights.kind),
      epsilon_(weights.epsilon),
      width_(static_cast<int>(weights.scale.size())),
      scale_(UploadPadded(context, weights.scale)),
      bias_(UploadPadded(context, weights.bias)) {
  WEFT_CHECK(width_ > 0 && (weights.bias.empty() || weights.bias.size() == weights.scale.size()));
}

void DeviceNorm::Run(Context& context, Tensor in, Tensor out, Combine combine,
                     const SampleRow* samples) const {
  WEFT_CHECK(combine == Combine::kStore || (combine == Combine::kAdd && out.dtype == DType::kF32));
  WEFT_CHECK(in.dtype == DType::kF32);
  WEFT_CHECK(in.columns == width_ && out.columns == width_);
  WEFT_CHECK(samples != nullptr || in.rows == out.rows);
  if (out.rows == 0) return;
  context.Launch(NormKernel(), {dim3(out.rows), dim3(kNormThreads)},
                 {view(), samples, in, out, combine == Combine::kAdd});
}

}  // namespace weft::cuda
