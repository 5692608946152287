// How an adapter lies on the device, and what terms.cu hands out.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/context.h"
#include "kernels/cuda/matmul/kernels.h"

namespace weft::cuda {

inline constexpr int kAdapterTileRows = 8;
inline constexpr int kRankMultiple = 4;  // Each term is padded to this with zeros.
inline constexpr int kAdapterThreads = 128;
inline constexpr int kReducingBlocks = 16;  // For each tile. They take its ranks in turn.

// Weights are in the activations' type.
struct DeviceTerm {
  const uint16_t* up = nullptr;  // [rank][end_output - first_output]
  int32_t first_output = 0;
  int32_t end_output = 0;
  int32_t first_rank = 0;  // Among the rows of DeviceSite::down.
  int32_t rank = 0;
  float scale = 0;
};

struct DeviceSite {
  const uint16_t* down = nullptr;  // [rank][inputs, padded to kVectorInputs]
  int32_t rank = 0;                // Of all the terms together.
  DeviceTerm terms[AdapterWeights::kMostTerms];
};

// Rows that share an adapter, or have none. They need not be neighbours.
struct AdapterTile {
  const DeviceSite* sites = nullptr;  // Null for no adapter.
  int32_t count = 0;                  // A recorded step has empty tiles.
  int32_t rows[kAdapterTileRows] = {};
};

struct AdapterParams {
  const AdapterTile* tiles = nullptr;
  int site = 0;
  Tensor in;
  float* reduced = nullptr;  // [rows][kMostSiteRank]: each row's products with `down`.
  Tensor arguments;          // What the matmul left: see PackedLinear::ArgumentsInto.
  Epilogue epilogue;         // Its bias is in the arguments already.
};

// The grid is (tiles, kReducingBlocks).
Kernel<AdapterParams> AdapterDownKernel(DType dtype);
// The grid is (tiles, the layer's outputs / kAdapterThreads).
Kernel<AdapterParams> AdapterUpKernel(DType dtype);

}  // namespace weft::cuda
