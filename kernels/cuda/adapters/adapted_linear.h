// Step::Linear in a batch that has adapters. terms.cu explains it.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/cuda/adapters/kernels.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/matmul/packed_linear.h"

namespace weft::cuda {

// `tiles` has one for each row of the step. The rows that pad it count as having no adapter. Gives
// the number of tiles that are not empty, which come first.
size_t CutIntoTiles(const Batch& batch, std::span<AdapterTile> tiles);

class AdaptedLinear {
 public:
  // For up to so many rows, of matrices with up to so many strips.
  AdaptedLinear(Context& context, int rows, int strips);

  // The layer's matmul runs with this, and Finish comes next.
  Epilogue EpilogueFor(const PackedLinear& layer, int rows) const;
  void Finish(std::span<const AdapterTile> tiles, const PackedLinear& layer, Tensor in, Tensor out,
              Combine combine);

 private:
  Context& context_;
  Memory arguments_;
  Memory reduced_;
};

}  // namespace weft::cuda
