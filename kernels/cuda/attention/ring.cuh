// The ring of tiles through which keys and values reach shared memory, in serving (walk.cuh) and in
// the library (kernels/attention).
//
// Tiles are copied in the order in which they are read: some keys, their values, the next keys, and
// so on, each slab by slab. A tile is one group of asynchronous copies, and all but the tile being
// read are in flight. The ring lies behind the queries, as S::kStages pairs of tiles.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

enum class Sheet { kKeys, kValues };

// The whole block makes every call. `key` is always a tile's first, and a Source has:
//   Plan(sheet, key, slab)  gives a function that starts to copy that tile to the address it is
//                           given. It is called in the ring's order, also past the last key.
//   Unpack(key, tile)       runs once this thread's copies have landed, before others read them.
template <typename S, typename Source>
class CopyRing {
 public:
  // Starts all tiles but one. The thread's earlier copies land with the first.
  __device__ __forceinline__ CopyRing(char* shared, Source source, int key)
      : tiles_(shared + S::kSlabs * S::kQueryTileBytes), source_(source) {
#pragma unroll
    for (int turn = 0; turn < kTiles - 1; ++turn) {
      Plan(key, turn)(Tile(key, turn));
      CommitCopies();
    }
  }

  // Each waits for its tile, and gives up the tile before it to a new copy.
  __device__ __forceinline__ uint32_t TakeKeys(int key, int slab = 0) { return Take(key, slab); }
  __device__ __forceinline__ uint32_t TakeValues(int key, int slab = 0) {
    return Take(key, S::kSlabs + slab);
  }

  // Copies past the last key must not land on what the block puts there next.
  __device__ __forceinline__ void Drain() const { AwaitCopies<0>(); }

 private:
  static constexpr int kTiles = 2 * S::kStages;
  // Below, a tile is named by how many turns it comes after the first slab of the keys at `key`.
  static constexpr int kTurns = 2 * S::kSlabs;
  static_assert(S::kSlabs == 1 || S::kStages == 1);

  static __device__ __forceinline__ int KeyOf(int key, int turn) {
    return key + turn / kTurns * kTileKeys;
  }

  __device__ __forceinline__ char* Tile(int key, int turn) const {
    const uint32_t stage = static_cast<uint32_t>(KeyOf(key, turn)) / kTileKeys % S::kStages;
    return tiles_ + (2 * stage + turn % 2) * S::kTileBytes;
  }

  __device__ __forceinline__ auto Plan(int key, int turn) {
    const Sheet sheet = turn % kTurns < S::kSlabs ? Sheet::kKeys : Sheet::kValues;
    return source_.Plan(sheet, KeyOf(key, turn), turn % S::kSlabs);
  }

  __device__ __forceinline__ uint32_t Take(int key, int turn) {
    // Planned ahead of the barrier, so that its arithmetic hides among the mma.
    const auto start_next = Plan(key, turn + kTiles - 1);
    AwaitCopies<kTiles - 2>();
    source_.Unpack(key, Tile(key, turn));
    __syncthreads();
    start_next(Tile(key, turn + kTiles - 1));
    CommitCopies();
    return SharedAddress(Tile(key, turn));
  }

  char* tiles_;
  Source source_;
};

}  // namespace weft::cuda::attention
