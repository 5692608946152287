// How a block of either matmul kernel ends, once its warps have their sums.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/sums.cuh"

namespace weft::cuda {

// The summing threads are the block's first. A wgmma block's others may have ended.
inline constexpr int kSummingBarrier = 1;
template <Tile kTile>
__device__ __forceinline__ void SyncSummingThreads() {
  SyncThreadsAt<kTile.summing_threads()>(kSummingBarrier);
}
template <Tile kTile>
__device__ __forceinline__ bool SyncSummingThreadsOr(bool value) {
  return SyncThreadsOrAt<kTile.summing_threads()>(kSummingBarrier, value);
}

// Hands this block's piece in. For the last block of a tile to do so, returns true and leaves the
// total of all the pieces in `sums`.
template <Tile kTile>
__device__ __forceinline__ bool FoldAcrossBlocks(const MatmulParams& params, const Share& share,
                                                 Totals<kTile>& sums) {
  constexpr int kCount = kSlots<kTile>;
  constexpr int kThreads = kTile.summing_threads();
  constexpr int kPiecesAtOnce = kCount <= 4 ? 8 : 32 / kCount;
  const int pieces = gridDim.z;
  const size_t tile = blockIdx.y * gridDim.x + blockIdx.x;
  float4* const mine = reinterpret_cast<float4*>(params.piece_sums) +
                       tile * pieces * kCount * kThreads + threadIdx.x;
  const auto at = [&](int piece, int slot) { return mine + (piece * kCount + slot) * kThreads; };
  const auto is_real = [&](int slot) { return TokenOfSlot(share.lane, slot) < share.tokens; };

#pragma unroll
  for (int slot = 0; slot < kCount; ++slot) {
    if (is_real(slot)) *at(blockIdx.z, slot) = sums[slot];
    sums[slot] = {};
  }
  SyncSummingThreads<kTile>();
  const bool last = threadIdx.x == 0 && ArriveAndWrap(params.arrivals + tile, pieces) == pieces - 1;
  if (!SyncSummingThreadsOr<kTile>(last)) return false;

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

// All the summing threads call this. It reuses the stages' memory at `shared`.
template <typename Half, Tile kTile>
__device__ __forceinline__ void FinishTile(const MatmulParams& params, int warp,
                                           Totals<kTile>& sums, float* shared) {
  constexpr int kTokensAtOnce = std::min(kTile.tokens, 32);
  static_assert(kTile.strips * kTokensAtOnce * kSumsStride * sizeof(float) <=
                kTile.least_stages() * kTile.stage_bytes());
  // Any sooner, and the next kernel's blocks would crowd onto the multiprocessors that have room.
  LetNextKernelStart();
  // Found anew, so that it takes no registers from the main loop.
  const Share share = ShareOf<kTile>(params, warp);
  if (!kTile.narrow() || gridDim.z == 1) {
    SyncSummingThreads<kTile>();
  } else if constexpr (kTile.narrow()) {
    if (!FoldAcrossBlocks<kTile>(params, share, sums)) return;
  }

  float* const warp_sums = shared + share.strip_in_tile * kTokensAtOnce * kSumsStride;
#pragma unroll 1
  for (int first = 0; first < share.tokens; first += kTokensAtOnce) {
#pragma unroll
    for (int slot = 0; slot < kSlots<kTile>; ++slot) {
      if (TokenOfSlot(0, slot) / kTokensAtOnce * kTokensAtOnce != first) continue;
      const int token = TokenOfSlot(share.lane, slot % (kTokensAtOnce / kMmaTokens * 2));
      float* const row = warp_sums + token * kSumsStride + share.lane / 4;
      row[0] = sums[slot].x;
      row[8] = sums[slot].y;
      row[16] = sums[slot].z;
      row[24] = sums[slot].w;
    }
    __syncwarp();
    WriteStrip<Half, kTile>(params, share, warp_sums, share.first_token + first,
                            min(kTokensAtOnce, share.tokens - first));
    __syncwarp();
  }
}

}  // namespace weft::cuda
