// What the library's CUDA kernels and their host code agree on.
//
// As in serving, the query heads that share a key/value head are packed as rows: row r of a
// sequence is head r % group of its query r / group.
#pragma once

#include <cstddef>

#include "kernels/attention/problem.h"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/context.h"

namespace weft::attn::gpu {

using cuda::attention::kThreads;
using cuda::attention::kTileKeys;
using cuda::attention::TileKind;

struct Params : Problem {
  // The grid is [sequence][key/value head][split][tile]. A sequence with more tiles than this, as
  // after too small a max_seqlen, takes several rounds.
  int tiles;
  bool aligned;  // Every row starts and ends on 16 bytes.
  // Scores need more than a positive factor, which would be applied with the exponential.
  bool reshapes;

  Rows rotated;   // Where Append leaves the queries.
  Rows partials;  // [split] of a row's channels, its reference and its sum, in floats.
  Rows deltas;    // A float for each row: its output times that output's gradient.

  WEFT_ANYWHERE int partial_floats() const { return head_size + 2; }
};

struct TiledKernel {
  cuda::Kernel<Params> kernel;
  int rows;  // That a block owns.
  size_t shared_bytes;
};

// Heads are padded with zeros to 64, 128 or 256 channels, in shared memory only.
TiledKernel ForwardKernel(const Problem& problem, TileKind kind);
// The first also writes Params::deltas, which the second reads.
TiledKernel QueryGradientKernel(const Problem& problem);
TiledKernel KeyGradientKernel(const Problem& problem);

inline constexpr int kElementwiseThreads = kMaxHeadSize;

// Blocks: [sequence][the greater number of new keys and of queries].
cuda::Kernel<Params> AppendKernel();
// Blocks: [sequence][query][head].
cuda::Kernel<Params> MergeKernel();
// Blocks: [sequence][head][max_queries].
cuda::Kernel<Params> ProbabilitiesKernel();

}  // namespace weft::attn::gpu
