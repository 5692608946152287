// The ring of tiles through which keys and values reach shared memory, in serving (walk.cuh) and in
// the library (kernels/attention).
//
// Tiles are copied in the order in which they are read: some keys, their values, the next keys, and
// so on. Each is one group of asynchronous copies, and all but the tile being read are in flight.
// The ring lies behind the queries, as S::kStages pairs of tiles.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

enum class Sheet { kKeys, kValues };

// The whole block makes every call. `key` is always a tile's first, and a Source has:
//   Plan(sheet, key)    gives a function that starts to copy that tile to the address it is given.
//                       It is called in the ring's order, also for tiles past the last key.
//   Unpack(key, tile)   runs once this thread's copies have landed, before other threads read them.
template <typename S, typename Source>
class CopyRing {
 public:
  // Starts all tiles but one. The thread's earlier copies land with the first.
  __device__ __forceinline__ CopyRing(char* shared, Source source, int key)
      : tiles_(shared + S::kRows * S::kRowBytes), source_(source) {
#pragma unroll
    for (int i = 0; i < kTiles - 1; ++i) {
      const Sheet sheet = i % 2 == 0 ? Sheet::kKeys : Sheet::kValues;
      const int ahead = key + i / 2 * kTileKeys;
      source_.Plan(sheet, ahead)(Tile(sheet, ahead));
      CommitCopies();
    }
  }

  // These take turns. Each waits for its tile, and gives up the tile before it to a new copy.
  __device__ __forceinline__ uint32_t TakeKeys(int key) {
    return Take(Sheet::kKeys, key, Sheet::kValues, key + (S::kStages - 1) * kTileKeys);
  }
  __device__ __forceinline__ uint32_t TakeValues(int key) {
    return Take(Sheet::kValues, key, Sheet::kKeys, key + S::kStages * kTileKeys);
  }

  // Copies past the last key must not land on what the block puts there next.
  __device__ __forceinline__ void Drain() const { AwaitCopies<0>(); }

 private:
  static constexpr int kTiles = 2 * S::kStages;

  __device__ __forceinline__ char* Tile(Sheet sheet, uint32_t key) const {
    return tiles_ + (key / kTileKeys % S::kStages * 2 + static_cast<int>(sheet)) * S::kTileBytes;
  }

  __device__ __forceinline__ uint32_t Take(Sheet sheet, int key, Sheet next_sheet, int next_key) {
    // Planned ahead of the barrier, so that its arithmetic hides among the mma.
    const auto start_next = source_.Plan(next_sheet, next_key);
    AwaitCopies<kTiles - 2>();
    source_.Unpack(key, Tile(sheet, key));
    __syncthreads();
    start_next(Tile(next_sheet, next_key));
    CommitCopies();
    return SharedAddress(Tile(sheet, key));
  }

  char* tiles_;
  Source source_;
};

}  // namespace weft::cuda::attention
