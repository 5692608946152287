// out = epilogue(in * matrix), on tensor cores.
//
// Layout: layout.h for the weights, stage.cuh for shared memory. Weights are always the
// 16x16 operand of mma.m16n8k16, and 8 tokens the other, so a small batch wastes little.
//
// Order of summation: the rows are cut into the matrix's pieces. A piece is summed from zero, two
// mma steps for each unit in turn, and the pieces are folded left to right. Either a block walks
// all the pieces, or each piece has a block of its own and the last to finish folds them. Every
// tile and both ways give the same bits.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "kernels/check.h"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/stage.cuh"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {

// A slot is one of a lane's tokens, with the sums of the lane's four columns.
template <Tile kTile>
inline constexpr int kSlots = kTile.tokens / kMmaTokens * 2;

__device__ __forceinline__ int TokenOfSlot(int lane, int slot) {
  return slot / 2 * kMmaTokens + lane % 4 * 2 + slot % 2;
}

template <Tile kTile>
__device__ __forceinline__ float4 SlotOf(const Sums<kTile>& sums, int slot) {
  const auto& octet = sums[slot / 2];
  const int odd = slot % 2;
  return {octet[0][odd], octet[0][2 + odd], octet[1][odd], octet[1][2 + odd]};
}

// The one way in which a piece joins the total of those before it. A total begins at +0 and so is
// never -0, which makes folding a piece of zeros, or into zeros, exact.
__device__ __forceinline__ void Fold(float4& total, const float4& piece) {
  total = {total.x + piece.x, total.y + piece.y, total.z + piece.z, total.w + piece.w};
}

// Folds this block's pieces into `total`.
template <typename Half, Tile kTile>
__device__ __forceinline__ void SumPieces(const MatmulParams& params, const Share& share,
                                          uint32_t first_stage, float4 (&total)[kSlots<kTile>]) {
  constexpr int kStageBytes = kTile.stage_bytes();
  const uint32_t last_stage = first_stage + (kTile.stages - 1) * kStageBytes;
  StageLoader<kTile> loader(params, share);
  StageMultiplier<Half, kTile> multiplier(params.matrix, share);

  // The first weights are on their way while the kernel that makes the inputs still runs.
#pragma unroll 1
  for (uint32_t stage = first_stage; stage < last_stage; stage += kStageBytes) {
    loader.LoadWeights(stage);
  }
  AwaitEarlierKernels();
#pragma unroll 1
  for (uint32_t stage = first_stage; stage < last_stage; stage += kStageBytes) {
    loader.LoadInputs(stage);
    CommitCopies();
  }

  uint32_t stage = last_stage;
  for (int left = share.units; left > 0;) {
    Sums<kTile> piece = {};
    const int left_after_piece = max(0, left - params.matrix.piece_units);
#pragma unroll 1
    for (; left > left_after_piece; left -= kTile.stage_units) {
      const uint32_t spent = stage;
      stage = stage == last_stage ? first_stage : stage + kStageBytes;
      AwaitCopies<kTile.stages - 2>();
      __syncthreads();
      multiplier.Multiply(stage, 0, piece);
      loader.LoadWeights(spent);
      multiplier.Multiply(stage, 1, piece);
      loader.LoadInputs(spent);
      CommitCopies();
#pragma unroll
      for (int unit = 2; unit < kTile.stage_units; ++unit) multiplier.Multiply(stage, unit, piece);
    }
#pragma unroll
    for (int slot = 0; slot < kSlots<kTile>; ++slot) Fold(total[slot], SlotOf<kTile>(piece, slot));
  }
  AwaitCopies<0>();
}

// Hands this block's piece in. For the last block of a tile to do so, returns true and leaves the
// total of all the pieces in `sums`.
template <int kCount>
__device__ __forceinline__ bool FoldAcrossBlocks(const MatmulParams& params, const Share& share,
                                                 float4 (&sums)[kCount]) {
  constexpr int kPiecesAtOnce = kCount <= 4 ? 8 : 32 / kCount;
  const int pieces = gridDim.z;
  const size_t tile = blockIdx.y * gridDim.x + blockIdx.x;
  float4* const mine = reinterpret_cast<float4*>(params.piece_sums) +
                       tile * pieces * kCount * kTileThreads + threadIdx.x;
  const auto at = [&](int piece, int slot) {
    return mine + (piece * kCount + slot) * kTileThreads;
  };
  const auto is_real = [&](int slot) {
    return share.first_token + TokenOfSlot(share.lane, slot) < params.in.rows;
  };

#pragma unroll
  for (int slot = 0; slot < kCount; ++slot) {
    if (is_real(slot)) *at(blockIdx.z, slot) = sums[slot];
    sums[slot] = {};
  }
  __syncthreads();
  const bool last = threadIdx.x == 0 && ArriveAndWrap(params.arrivals + tile, pieces) == pieces - 1;
  if (!__syncthreads_or(last)) return false;

#pragma unroll 1
  for (int first = 0; first < pieces; first += kPiecesAtOnce) {
    float4 loaded[kPiecesAtOnce * kCount];
#pragma unroll
    for (int i = 0; i < kPiecesAtOnce * kCount; ++i) {
      const int piece = first + i / kCount;
      loaded[i] = piece < pieces && is_real(i % kCount) ? __ldcg(at(piece, i % kCount)) : float4{};
    }
#pragma unroll
    for (int i = 0; i < kPiecesAtOnce * kCount; ++i) Fold(sums[i % kCount], loaded[i]);
  }
  return true;
}

template <typename Half, int kBits, int kIndex>
__global__ void __launch_bounds__(kTileThreads, 1)
    MultiplyTile(const __grid_constant__ MatmulParams params) {
  constexpr Tile kTile = TileAt(kBits, kIndex);
  static_assert(kTile.shared_bytes() <= 99 * 1024, "The limit of sm_86 and sm_89");
  static_assert(kTile.shared_bytes() >= kTileStrips * kTile.tokens * kSumsStride * sizeof(float));
  extern __shared__ __align__(128) float shared[];

  const PackedMatrix& matrix = params.matrix;
  const bool split = gridDim.z > 1;
  const int strip = blockIdx.y * kTileStrips + threadIdx.x / kWarpSize;
  Share share;
  share.lane = threadIdx.x % kWarpSize;
  share.warp = threadIdx.x / kWarpSize;
  share.strip_to_read = min(strip, matrix.strips - 1);
  share.first_token = blockIdx.x * kTile.tokens;
  share.first_unit = blockIdx.z * matrix.piece_units;
  share.units = split ? min(matrix.piece_units, matrix.units - share.first_unit) : matrix.units;

  float4 sums[kSlots<kTile>] = {};
  SumPieces<Half, kTile>(params, share, SharedAddress(shared), sums);
  // Any sooner, and the next kernel's blocks would crowd onto the multiprocessors that have room.
  LetNextKernelStart();
  if (!split) {
    __syncthreads();
  } else if (!FoldAcrossBlocks(params, share, sums)) {
    return;
  }

  float* const warp_sums = shared + share.warp * kTile.tokens * kSumsStride;
#pragma unroll
  for (int slot = 0; slot < kSlots<kTile>; ++slot) {
    float* const row = warp_sums + TokenOfSlot(share.lane, slot) * kSumsStride + share.lane / 4;
    row[0] = sums[slot].x;
    row[8] = sums[slot].y;
    row[16] = sums[slot].z;
    row[24] = sums[slot].w;
  }
  __syncwarp();
  WriteStrip<Half, kTile.tokens>(params.epilogue, matrix.factor, warp_sums, strip,
                                 share.first_token);
}

template <typename Half, int... kIndices>
Kernel<MatmulParams> SelectMatmul(int bits, int tile, std::integer_sequence<int, kIndices...>) {
  using Functions = std::array<void (*)(MatmulParams), kTileCount>;
  if (bits == 4) return {"4-bit matmul", Functions{MultiplyTile<Half, 4, kIndices>...}[tile]};
  if (bits == 8) return {"8-bit matmul", Functions{MultiplyTile<Half, 8, kIndices>...}[tile]};
  WEFT_CHECK(bits == kDenseBits);
  return {"dense matmul", Functions{MultiplyTile<Half, kDenseBits, kIndices>...}[tile]};
}

}  // namespace weft::cuda
