// What the .cu files of this folder hand out.
//
// The kernels pass each row on through f32 scratch memory. It holds the row's queries, keys and
// values, and then a Gates for each value head. The recurrence puts S'q in place of the values.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/base/context.h"
#include "kernels/cuda/delta/segments.h"
#include "kernels/tensor.h"
#include "kernels/weights.h"

namespace weft::cuda::delta {

inline constexpr int kHeadSizes[] = {32, 64, 128};
inline constexpr int kThreads = 128;
inline constexpr int kVectorFloats = 4;

// Padded to what one asynchronous copy moves.
struct alignas(16) Gates {
  float decay;
  float strength;
};

// One layer's cells, in any state.
struct StateView {
  char* memory = nullptr;
  size_t page_bytes = 0;
  const int32_t* pages = nullptr;
  int page_cells = 0;
  int first_cell = 0;
  int cell_floats = 0;

  constexpr char* Cell(int32_t state, int cell) const {
    const int index = first_cell + cell;
    return memory + pages[state + index / page_cells] * page_bytes +
           sizeof(float) * cell_floats * (index % page_cells);
  }
};

struct Params {
  const Segment* segments = nullptr;
  StateView states;
  // As in DeltaShape.
  int key_size = 0;
  int value_size = 0;
  int value_heads = 0;
  int keys = 0;
  int values = 0;
  int values_in_a_row = 0;  // That share a key head.

  const float* taps = nullptr;  // [kTaps, convolved]
  const float* decay_rates = nullptr;
  const float* step_biases = nullptr;
  const float* norm_scale = nullptr;
  float norm_epsilon = 0;

  Tensor qkvz;
  Tensor gates;
  Tensor out;
  float* scratch = nullptr;
  int scratch_stride = 0;

  constexpr int convolved() const { return 2 * keys + values; }
  constexpr int matrix_cells() const { return values / DeltaShape::kCellColumns; }
};

// The grids of these two are (segments, channels / (kThreads * kVectorFloats)).
Kernel<Params> ConvolveKernel(DType activations);
Kernel<Params> GatedNormKernel(DType activations);

// The grid has a block for each sequence's each cell of a matrix.
Kernel<Params> RecurKernel(int key_size);

}  // namespace weft::cuda::delta
