#include "kernels/cuda/ops/sampler.h"

#include <cstdint>

#include "kernels/check.h"
#include "kernels/cuda/ops/kernels.h"

namespace weft::cuda {

Sampler::Sampler(Context& context, const BatchLimits& limits, int vocabulary)
    : context_(context),
      vocabulary_(vocabulary),
      uses_(Memory::Zeroed(context, sizeof(uint32_t) * limits.sequences * vocabulary,
                           "penalty counts")) {}

void Sampler::ReplaceHistories(const DeviceBatch& batch, int count) {
  if (count == 0) return;
  context_.Launch(ReplaceHistoryKernel(), {dim3(count), dim3(kMostBlockThreads)},
                  {batch, uses_.as<uint32_t>(), vocabulary_});
}

void Sampler::Sample(const DeviceBatch& batch, Tensor logits, int first_sample) {
  WEFT_CHECK(logits.dtype == DType::kF32 && logits.columns == vocabulary_);
  if (logits.rows == 0) return;
  context_.Launch(SampleKernel(), {dim3(logits.rows), dim3(kMostBlockThreads)},
                  {batch, uses_.as<uint32_t>(), vocabulary_, logits, first_sample});
}

}  // namespace weft::cuda
