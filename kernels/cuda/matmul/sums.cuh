// A matmul's order of summation, which every kernel and tile keeps.
//
// The rows are cut into the matrix's pieces. A piece is summed from zero, in steps of 16
// consecutive rows, and the pieces are folded left to right. Either a block walks all the pieces,
// or each piece has a block of its own and the last to finish folds them (finish.cuh).
#pragma once

#include "kernels/cuda/matmul/stage.cuh"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {

// A lane's share of its warp's sums: [16 columns][8 tokens], then an mma's four results.
template <Tile kTile>
using Sums = float[2][kTile.tokens / kMmaTokens][4];

// A slot is one of a lane's tokens, with the sums of the lane's four columns.
template <Tile kTile>
inline constexpr int kSlots = kTile.tokens / kMmaTokens * 2;
template <Tile kTile>
using Totals = float4[kSlots<kTile>];

__device__ __forceinline__ int TokenOfSlot(int lane, int slot) {
  return slot / 2 * kMmaTokens + lane % 4 * 2 + slot % 2;
}

template <Tile kTile>
__device__ __forceinline__ void ScaleColumns(Sums<kTile>& sums, const float (&factors)[4]) {
#pragma unroll
  for (int octet = 0; octet < kTile.tokens / kMmaTokens; ++octet) {
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i / 4][octet][i % 4] *= factors[i / 2];
  }
}

// The one way in which a piece joins the total of those before it. A total begins at +0 and so is
// never -0, which makes folding a piece of zeros, or into zeros, exact.
__device__ __forceinline__ void Fold(float4& total, const float4& piece) {
  total = {total.x + piece.x, total.y + piece.y, total.z + piece.z, total.w + piece.w};
}

// Folds this block's pieces into `totals`. `sum_piece(stages, sums)` adds the next stages to
// `sums`.
template <Tile kTile, typename SumPiece>
__device__ __forceinline__ void FoldPieces(const PackedMatrix& matrix, const Share& share,
                                           Totals<kTile>& totals, const SumPiece& sum_piece) {
  int left = share.units;
#pragma unroll 1
  do {
    Sums<kTile> piece = {};
    sum_piece(min(left, matrix.piece_units) / kTile.stage_units, piece);
#pragma unroll
    for (int slot = 0; slot < kSlots<kTile>; ++slot) {
      const float* low = piece[0][slot / 2] + slot % 2;
      const float* high = piece[1][slot / 2] + slot % 2;
      Fold(totals[slot], {low[0], low[2], high[0], high[2]});
    }
    left -= matrix.piece_units;
  } while (kTile.folds() && left > 0);
}

}  // namespace weft::cuda
