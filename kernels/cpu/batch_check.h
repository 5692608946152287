#pragma once

#include "kernels/backend.h"

namespace weft::cpu {

// Aborts unless the batch's rows, page tables and states fit a pipeline of that shape.
void CheckBatch(const Batch& batch, const PipelineShape& shape);

// The oldest position that a token sees.
inline int FirstKey(int position, int window) {
  return window > 0 && position >= window ? position + 1 - window : 0;
}

}  // namespace weft::cpu
