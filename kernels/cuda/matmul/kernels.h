// What the .cu files of this folder hand out.
#pragma once

#include <cstdint>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/matmul/layout.h"
#include "kernels/cuda/matmul/tiles.h"
#include "kernels/cuda/ops/kernels.h"

namespace weft::cuda {

struct Epilogue {
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
  float cap = 0;
  float gain = 1;
  Combine combine = Combine::kStore;
  Tensor out;
};

// Zero between launches. Every block polls the second, so it has a line of its own.
struct NormCounts {
  alignas(128) uint32_t tickets;
  alignas(128) uint32_t done;
};

// A norm that the matmul first stores in its inputs (prologue.cuh).
struct InputNorm {
  NormView view;
  const float* from = nullptr;  // Null if the inputs are there already.
  int64_t stride = 0;
  NormCounts* counts = nullptr;
};

// At most a tile of consecutive rows, which one expert multiplies.
struct alignas(16) RowRun {
  int32_t first = 0;
  int32_t rows = 0;
  int32_t expert = 0;
};

// The grid is (runs, strip tiles, 1 or the matrix's pieces).
struct MatmulParams {
  PackedMatrix matrix;
  Tensor in;
  // Written by an earlier kernel, and some may be empty. If null, the rows are simply cut into
  // tiles.
  const RowRun* runs = nullptr;
  InputNorm norm;
  Epilogue epilogue;
  int stages = 0;
  // Only when the pieces go to different blocks: a tile of floats for each block, and for each
  // output tile a count that is zero between launches.
  float* piece_sums = nullptr;
  uint32_t* arrivals = nullptr;
};

Kernel<MatmulParams> F16MatmulKernel(Coding coding, int tile);
Kernel<MatmulParams> BF16MatmulKernel(Coding coding, int tile);
Kernel<MatmulParams> WgmmaMatmulKernel(DType dtype, Coding coding, int tile);

// For TileAt(coding, tile), which must serve that coding.
inline Kernel<MatmulParams> MatmulKernel(DType dtype, Coding coding, int tile) {
  if (kTiles[tile].kind == TileKind::kWgmma) return WgmmaMatmulKernel(dtype, coding, tile);
  return dtype == DType::kF16 ? F16MatmulKernel(coding, tile) : BF16MatmulKernel(coding, tile);
}

// out[r][k] = in[r][order[k]]. The grid is (rows, pairs of columns / kGatherThreads).
struct GatherParams {
  Tensor in;
  const int32_t* order = nullptr;
  Tensor out;
};
inline constexpr int kGatherThreads = 256;
Kernel<GatherParams> GatherKernel();

// The grid is (rows, columns / kEmbedThreads).
struct EmbedParams {
  PackedMatrix table;
  DType dtype = DType::kF16;
  float gain = 1;
  const int32_t* tokens = nullptr;
  const int32_t* last_sampled = nullptr;
  Tensor out;
};
inline constexpr int kEmbedThreads = 256;
Kernel<EmbedParams> EmbedKernel();

}  // namespace weft::cuda
