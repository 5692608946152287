// Tiles in shared memory, and the way of queries in and of outputs back.
//
// A tile's rows are whole 128-byte lines. Chunk c (16 bytes) of row r lies at chunk c ^ (r % 8), so
// that neither eight chunks along a row nor eight down a column share a bank. A tile holds one slab
// of a head, and the queries take a tile for each.
#pragma once

#include <algorithm>

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/rotary.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

// threadIdx.x, read afresh. Otherwise the compiler works out every address that depends on it once,
// before all loops, and then spills them.
__device__ __forceinline__ uint32_t Thread() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// A Tiling as compile-time constants.
template <TileKind kTileKind, int kSize>
struct Shape {
  static constexpr Tiling kTiling{kTileKind, kSize};
  static constexpr bool kNarrow = kTiling.narrow();
  static constexpr int kHeadSize = kSize;
  static constexpr int kSlabs = kTiling.slabs();
  static constexpr int kRows = kTiling.rows();
  static constexpr int kChannelWarps = kTiling.channel_warps();
  static constexpr int kRowFragments = kTiling.row_fragments();
  static constexpr int kChannelFragments = kTiling.channel_fragments();
  static constexpr int kStages = kTiling.stages();
  static constexpr int kRowBytes = kTiling.row_bytes();
  static constexpr int kLines = kRowBytes / 128;
  static constexpr int kLineBytes = 128;  // From one line of a row to the next.
  static constexpr int kTileBytes = kTileKeys * kRowBytes;
  static constexpr int kQueryTileBytes = kRows * kRowBytes;
  static constexpr int kSharedBytes = kTiling.shared_bytes();
  static constexpr int kBlocksPerMultiprocessor = kTiling.blocks_per_multiprocessor();
  static constexpr bool kTotalInRegisters = kTiling.total_in_registers();
  static_assert(kSharedBytes <= 99 * 1024, "sm_86 and sm_89 allow no more");

  // The threads that hold the rows' sums. Here they are the whole block.
  static constexpr int kWorkers = kThreads;
  static __device__ __forceinline__ uint32_t Worker() { return Thread(); }
  static __device__ __forceinline__ void SyncWorkers() { __syncthreads(); }

  static __device__ __forceinline__ uint32_t Offset(uint32_t row, uint32_t chunk) {
    return row * kRowBytes + 16 * (chunk ^ row % 8);
  }
  // The same among the queries or the outputs, for a chunk of the whole head.
  static __device__ __forceinline__ uint32_t HeadOffset(uint32_t row, uint32_t chunk) {
    if constexpr (kSlabs == 1) return Offset(row, chunk);
    return chunk / (8 * kLines) * kQueryTileBytes + Offset(row, chunk % (8 * kLines));
  }
  // From the address of chunk 0 or 1 of a row, to the one that is 16 * `step` channels further.
  static __device__ __forceinline__ uint32_t Advance(uint32_t address, uint32_t step) {
    return (address ^ step % 4 * 32) + step / 4 * 128;
  }
  // Head sizes 80 and 96 leave part of their second line unused.
  static __device__ __forceinline__ bool HasChunk(uint32_t chunk) {
    return kHeadSize % 64 == 0 || chunk < kHeadSize / 8;
  }
  // Which 16 rows, and which 16 channels, are this warp's fragment number `index`.
  static __device__ __forceinline__ uint32_t RowFragment(int index) {
    return kNarrow ? index : threadIdx.x / (kChannelWarps * kWarpSize) * kRowFragments + index;
  }
  static __device__ __forceinline__ uint32_t ChannelFragment(int index) {
    if constexpr (kChannelWarps == 1) return index;
    const uint32_t warp = Thread() / kWarpSize;
    return index * kChannelWarps + (kNarrow ? warp : warp % kChannelWarps);
  }
};

__device__ __forceinline__ int RowPosition(const Params& params, const Task& task, uint32_t row) {
  return task.first_position + (task.first_row + row) / params.group;
}

// The page that holds a position of the task's sequence.
__device__ __forceinline__ uint32_t PageAt(const Params& params, const Task& task,
                                           uint32_t position) {
  return params.pages[task.first_page + position / kPageTokens * params.tables];
}

// Which of the query heads a row of the task is.
__device__ __forceinline__ uint32_t RowHead(const Params& params, const Task& task, uint32_t row) {
  return task.head * params.group + (task.first_row + row) % params.group;
}

// Where a row of the task lies in `qkv` or `out`, in elements.
__device__ __forceinline__ int64_t RowOffset(const Params& params, const Task& task, uint32_t row,
                                             int64_t stride) {
  return (task.first_token + (task.first_row + row) / params.group) * stride +
         RowHead(params, task, row) * params.head_size;
}

// Eight threads take each slab of a row.
template <typename S>
inline constexpr int kThreadsPerRow = 8 * S::kSlabs;
template <typename S>
inline constexpr int kRowsPerPass = S::kWorkers / kThreadsPerRow<S>;

// A thread's chunk of the head, in a line of its slab.
template <typename S>
__device__ __forceinline__ uint32_t ChunkOf(uint32_t thread, int line) {
  return 8 * (thread / 8 % S::kSlabs * S::kLines + line) + thread % 8;
}

// Each thread adds up the squares of its quads of a row, and the threads' sums meet in a tree.
template <typename Half, typename S, int kPasses>
__device__ __forceinline__ void NormalizeQueries(const Params& params,
                                                 RotaryQuad (&quads)[kPasses][S::kLines]) {
  const uint32_t thread = Thread();
  float factors[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    float squares = 0;
#pragma unroll
    for (int line = 0; line < S::kLines; ++line) {
      if (S::HasChunk(ChunkOf<S>(thread, line)))
        squares += quads[pass][line].template Squares<Half>();
    }
    factors[pass] = InverseRms(SumOverLanes<kThreadsPerRow<S>>(squares), params.head_size,
                               params.query_norm.epsilon);
  }
#pragma unroll
  for (int line = 0; line < S::kLines; ++line) {
    const uint32_t chunk = min(ChunkOf<S>(thread, line), S::kHeadSize / 8 - 1);
    const QuadScales scales(params.rotary, params.query_norm, chunk);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      quads[pass][line].template Scale<Half>(factors[pass], scales);
    }
  }
}

// Rotates the task's queries into `tile`. The last row and chunk are repeated to fill it.
template <typename Half, typename S>
__device__ __forceinline__ void LoadQueries(const Params& params, const Task& task, char* tile) {
  // The passes whose loads are in flight together. Two of the longest rows would spill.
  constexpr int kPasses = S::kLines > 2 ? 1 : std::min(8 / S::kLines, S::kRows / kRowsPerPass<S>);
  const uint32_t thread = S::Worker();
#pragma unroll 1
  for (uint32_t first = thread / kThreadsPerRow<S>; first < S::kRows;
       first += kPasses * kRowsPerPass<S>) {
    const auto row = [&](int pass) -> uint32_t {
      return min(first + pass * kRowsPerPass<S>, task.rows - 1);
    };
    RotaryQuad quads[kPasses][S::kLines];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const uint16_t* query = params.qkv + RowOffset(params, task, row(pass), params.qkv_stride);
      const int position = RowPosition(params, task, row(pass));
#pragma unroll
      for (int line = 0; line < S::kLines; ++line) {
        const uint32_t chunk = min(ChunkOf<S>(thread, line), S::kHeadSize / 8 - 1);
        quads[pass][line].LoadAngles(params.rotary, position, chunk);
        quads[pass][line].LoadChannels(params.rotary, query, chunk);
      }
    }
    if (params.query_norm.scale != nullptr) NormalizeQueries<Half, S>(params, quads);
    if (const float* gains = params.rotary.query_gains; gains != nullptr) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const float gain = __ldg(gains + RowPosition(params, task, row(pass)));
#pragma unroll
        for (RotaryQuad& quad : quads[pass]) quad.Amplify(gain);
      }
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
      for (int line = 0; line < S::kLines; ++line) {
        const uint32_t chunk = ChunkOf<S>(thread, line);
        *reinterpret_cast<uint4*>(tile + S::HeadOffset(first + pass * kRowsPerPass<S>, chunk)) =
            quads[pass][line].template Rotated<Half>();
      }
    }
  }
}

template <typename S>
__device__ __forceinline__ void StoreRows(const Params& params, const Task& task,
                                          const char* tile) {
#pragma unroll 1
  for (uint32_t row = S::Worker() / kThreadsPerRow<S>; row < task.rows; row += kRowsPerPass<S>) {
    auto* to =
        reinterpret_cast<uint4*>(params.out + RowOffset(params, task, row, params.out_stride));
#pragma unroll
    for (int line = 0; line < S::kLines; ++line) {
      const uint32_t chunk = ChunkOf<S>(Thread(), line);
      if (S::HasChunk(chunk)) {
        to[chunk] = *reinterpret_cast<const uint4*>(tile + S::HeadOffset(row, chunk));
      }
    }
  }
}

}  // namespace weft::cuda::attention
