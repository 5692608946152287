// Backend::Tune: races the kernels on the model's own layers and buffers.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/tuning/choices.h"

namespace weft::cuda {

void Tune(Context& context, const BatchLimits& limits, const ForwardPass& pass, Choices& choices);

}  // namespace weft::cuda
