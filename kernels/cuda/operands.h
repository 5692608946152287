// Made-up operands for the self-check.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/experts/packed_experts.h"
#include "kernels/cuda/matmul/packed_linear.h"
#include "kernels/reference/reference.h"

namespace weft::cuda {

// Every value is exact in both 16-bit types, but for the weights of blocks.
class Operands {
 public:
  // In [-1, 1).
  std::vector<float> Floats(size_t count);
  reference::HostMatrix Values(int rows, int columns);
  DenseMatrix Dense(int inputs, int outputs);

  // The fewest inputs from `wanted` on that a layer like that can have.
  static int InputsFor(const PackedLinear& like, int wanted);
  // These take the same paths through the kernels as `like`. `outputs` are those of the matrix.
  LinearWeights LayerLike(const PackedLinear& like, int inputs, int outputs = 96);
  ExpertWeights ExpertsLike(const PackedExperts& like, int inputs);
  RotaryTable Rotary(const attention::RotaryView& like, int positions);

 private:
  uint32_t Below(uint32_t limit) { return engine_() % limit; }

  QuantizedMatrix Quantized(const PackedLinear& like, int inputs, int outputs);
  MinifloatMatrix Minifloats(const PackedMatrix& like, int inputs, int outputs);
  BlockMatrix Blocks(BlockType type, int inputs, int outputs);

  std::mt19937 engine_;
};

std::unique_ptr<Buffer> ToDevice(Context& context, DType dtype,
                                 const reference::HostMatrix& matrix);
// Full of NaN, so that a value which no kernel writes is a mismatch.
std::unique_ptr<Buffer> Output(Context& context, DType dtype, int rows, int columns);

}  // namespace weft::cuda
