// A step is one upload, the forward pass and one download, all on one stream.
#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/tuning/choices.h"

namespace weft::cuda {

// The pass takes PackedLinear, DeviceNorm, DeviceRotary and DeviceKvCache as its layers.
// `choices` must outlive the pipeline.
std::unique_ptr<Pipeline> MakePipeline(Context& context, const PipelineShape& shape,
                                       const MatmulScratchSize& scratch, const Choices& choices,
                                       ForwardPass pass);

}  // namespace weft::cuda
