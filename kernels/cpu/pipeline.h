#pragma once

#include <memory>

#include "kernels/cpu/linear.h"

namespace weft::cpu {

// A batch runs within Submit. `needs` covers every layer that `pass` uses.
std::unique_ptr<Pipeline> MakePipeline(Machine& machine, const PipelineShape& shape,
                                       const ScratchNeeds& needs, ForwardPass pass);

}  // namespace weft::cpu
