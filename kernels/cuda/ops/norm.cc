#include "kernels/cuda/ops/norm.h"

#include <string>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/ops/kernels.h"

namespace weft::cuda {
namespace {

constexpr int kWidest = kMostBlockThreads * kNormThreadValues;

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
  if (width_ > kWidest) {
    context.Fail("a norm over " + std::to_string(width_) + " values is wider than the " +
                 std::to_string(kWidest) + " that the CUDA back end takes");
  }
}

void DeviceNorm::Run(Context& context, Tensor in, Tensor out, const SampleRow* samples) const {
  WEFT_CHECK(in.dtype == DType::kF32);
  WEFT_CHECK(in.columns == width_ && out.columns == width_);
  WEFT_CHECK(samples != nullptr || in.rows == out.rows);
  if (out.rows == 0) return;
  const int threads = RoundUp(CeilDiv(width_, kNormThreadValues), 32);
  context.Launch(NormKernel(), {dim3(out.rows), dim3(threads)},
                 {kind_, epsilon_, scale_.as<float>(), bias_.as<float>(), samples, in, out});
}

}  // namespace weft::cuda
