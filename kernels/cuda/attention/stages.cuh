// How keys and values pass from the wgmma kernel's producer to its consumers.
//
// A stage holds a tile of keys and their values. Pages are small and may hold codes or stale
// slots, so the producer copies them as the mma.sync kernel does (cache.cuh), and not in bulk.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention/cache.cuh"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/base/hopper.cuh"

namespace weft::cuda::attention {

// A tile as wgmma reads it: the first lines of all its rows, and then their second lines.
template <int kSize>
struct OperandShape : Shape<TileKind::kWide, kSize> {
  static constexpr int kRowBytes = 128;
  static constexpr int kLineBytes = kTileKeys * kRowBytes;
  static constexpr int kStages = 4;

  static __device__ __forceinline__ uint32_t Offset(uint32_t row, uint32_t chunk) {
    return chunk / 8 * kLineBytes + row * kRowBytes + 16 * (chunk % 8 ^ row % 8);
  }
};

// It lies in shared memory. Tiles are numbered from the task's first.
template <int kHeadSize>
class Stages {
 public:
  using S = OperandShape<kHeadSize>;

  // One thread calls this.
  __device__ __forceinline__ void Init(int consumer_warps) {
#pragma unroll
    for (int stage = 0; stage < S::kStages; ++stage) {
      Full(stage).Init(kWarpgroupSize);
      Empty(stage).Init(consumer_warps);
    }
  }

  // The block's first warpgroup calls this. It hands over each tile after starting the next.
  template <typename Half>
  __device__ __forceinline__ void Produce(const Params& params, const Task& task) {
    const int first_key = task.first_key & -kTileKeys;
    const uint32_t count = CeilDiv(task.end_key - first_key, kTileKeys);
    CachedTiles<Half, S> cache(params, task, first_key);
    AwaitEarlierKernels();
#pragma unroll 1
    for (uint32_t tile = 0; tile <= count; ++tile) {
      const int key = first_key + tile * kTileKeys;
      if (tile < count) {
        Empty(tile).Await(Parity(tile) ^ 1);
        cache.Plan(Sheet::kKeys, key)(Tile(Sheet::kKeys, tile));
        cache.Plan(Sheet::kValues, key)(Tile(Sheet::kValues, tile));
      }
      CommitCopies();
      if (tile == 0) continue;
      AwaitCopies<1>();
      cache.Unpack(key - kTileKeys, Tile(Sheet::kKeys, tile - 1));
      cache.Unpack(key - kTileKeys, Tile(Sheet::kValues, tile - 1));
      Full(tile - 1).Arrive();
    }
  }

  // Each consumer warp calls this before a tile. The fence is here because the producer's would
  // come behind its next copies.
  __device__ __forceinline__ void Await(uint32_t tile) const {
    Full(tile).Await(Parity(tile));
    FenceSharedForAsync();
  }
  // Each calls this once its wgmmas have read the tile.
  __device__ __forceinline__ void Release(uint32_t tile) const {
    if (threadIdx.x % kWarpSize == 0) Empty(tile).Arrive();
  }

  // Channels [16 * step, 16 * step + 16) of all the tile's keys.
  __device__ __forceinline__ MatrixDescriptor Keys(uint32_t tile, int step) {
    return Describe(Sheet::kKeys, tile) + (step / 4 * S::kLineBytes + step % 4 * 32);
  }
  // All channels of values [16 * step, 16 * step + 16), to be read transposed.
  __device__ __forceinline__ MatrixDescriptor Values(uint32_t tile, int step) {
    return Describe(Sheet::kValues, tile) + 16 * step * S::kRowBytes;
  }

 private:
  static __device__ __forceinline__ int Parity(uint32_t tile) { return tile / S::kStages % 2; }

  __device__ __forceinline__ Mbarrier Full(uint32_t tile) const {
    return {SharedAddress(&full_[tile % S::kStages])};
  }
  __device__ __forceinline__ Mbarrier Empty(uint32_t tile) const {
    return {SharedAddress(&empty_[tile % S::kStages])};
  }
  __device__ __forceinline__ char* Tile(Sheet sheet, uint32_t tile) {
    return tiles_[tile % S::kStages][static_cast<int>(sheet)];
  }
  // Only a transposed read uses the leading offset, to go from one line to the next.
  __device__ __forceinline__ MatrixDescriptor Describe(Sheet sheet, uint32_t tile) {
    const uint32_t leading_bytes = sheet == Sheet::kValues ? S::kLineBytes : 16;
    return {SharedAddress(Tile(sheet, tile)), leading_bytes, 8 * S::kRowBytes, Swizzle::k128};
  }

  alignas(1024) char tiles_[S::kStages][2][S::kTileBytes];
  uint64_t full_[S::kStages];
  uint64_t empty_[S::kStages];
};

}  // namespace weft::cuda::attention
