// What the .cu files of this folder hand out. Each kernel takes a block for a row.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/device_batch.h"
#include "kernels/tensor.h"
#include "kernels/weights.h"

namespace weft::cuda {

inline constexpr int kMostBlockThreads = 1024;

struct NormView {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  int width = 0;
  const float* scale = nullptr;  // Padded to a multiple of 4, as is the bias.
  const float* bias = nullptr;   // May be null.
};

struct NormParams {
  NormView norm;
  const SampleRow* samples = nullptr;
  Tensor in;
  Tensor out;
  bool adds = false;  // Only to f32.
};
inline constexpr int kNormThreads = 128;
Kernel<NormParams> NormKernel();

struct SamplerParams {
  DeviceBatch batch;
  // [slots][vocabulary]: twice a token's count in the output, plus one if the prompt has it.
  uint32_t* uses = nullptr;
  int vocabulary = 0;
  Tensor logits;
  int first_sample = 0;
};
// Both take kMostBlockThreads.
Kernel<SamplerParams> SampleKernel();
Kernel<SamplerParams> ReplaceHistoryKernel();

}  // namespace weft::cuda
