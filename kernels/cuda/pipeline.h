// A step is one upload, the forward pass and one download, all on one stream.
#pragma once

#include <memory>
#include <set>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/tuning/choices.h"

namespace weft::cuda {

struct ScratchSize {
  MatmulScratchSize linear;
  ExpertScratchSize experts;
  int site_strips = 0;  // Of a matrix that adapters may add to.
  size_t delta_bytes = 0;
  std::set<int> latent_heads;
};

// The pass takes PackedLinear, PackedExperts, DeviceNorm, DeviceRotary and DeviceKvCache as its
// layers. `choices` must outlive the pipeline.
std::unique_ptr<Pipeline> MakePipeline(Context& context, const PipelineShape& shape,
                                       const ScratchSize& scratch, const Choices& choices,
                                       ForwardPass pass);

}  // namespace weft::cuda
