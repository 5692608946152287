// Between strided rows in global memory and serving's swizzled tiles, and a block's share of a
// sequence. Rows and channels that do not exist enter a tile as zeros, and are never read.
#pragma once

#include "kernels/attention/cuda/kernels.h"
#include "kernels/cuda/attention/products.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::attn::gpu {

using cuda::kWarpSize;
using cuda::attention::kWarps;
using cuda::attention::Thread;

// Calls choose.template operator()<Half, padded head size>().
template <typename Choose>
TiledKernel Instantiate(const Problem& p, Choose choose) {
  const auto sized = [&]<typename Half>() {
    if (p.head_size <= 64) return choose.template operator()<Half, 64>();
    if (p.head_size <= 128) return choose.template operator()<Half, 128>();
    return choose.template operator()<Half, 256>();
  };
  return p.dtype == DType::kF16 ? sized.template operator()<cuda::F16>()
                                : sized.template operator()<cuda::BF16>();
}

// Starts to fill a tile's rows [first, end) from address(row). Each warp takes a quarter of them.
template <typename S, int kRows, typename Address>
__device__ __forceinline__ void CopyTile(const Params& p, char* tile, int first, int end,
                                         Address address) {
  const uint32_t thread = Thread();
  const int warp_row = thread / kWarpSize * (kRows / kWarps);
  if (p.aligned) {
#pragma unroll
    for (int pass = 0; pass < kRows / kWarps; pass += 4) {
      const int row = warp_row + pass + thread % kWarpSize / 8;
      const char* from = address(row) + 16 * (thread % 8);
#pragma unroll
      for (int line = 0; line < S::kLines; ++line) {
        const int chunk = 8 * line + thread % 8;
        cuda::CopyAsyncOrZero(cuda::SharedAddress(tile) + S::Offset(row, chunk), from + 128 * line,
                              row >= first && row < end && 8 * chunk < p.head_size);
      }
    }
    return;
  }
#pragma unroll 1
  for (int row = warp_row; row < warp_row + kRows / kWarps; ++row) {
    const auto* from = reinterpret_cast<const uint16_t*>(address(row));
    const int size = row >= first && row < end ? p.head_size : 0;
#pragma unroll 2
    for (int channel = thread % kWarpSize; channel < S::kHeadSize; channel += kWarpSize) {
      reinterpret_cast<uint16_t*>(tile + S::Offset(row, channel / 8))[channel % 8] =
          channel < size ? from[channel] : 0;
    }
  }
}

// Writes the first `channels` of a tile's first `rows` to address(row).
template <typename S, typename Address>
__device__ __forceinline__ void StoreTile(const Params& p, const char* tile, int rows, int channels,
                                          Address address) {
#pragma unroll 1
  for (int row = Thread() / 8; row < rows; row += kThreads / 8) {
    char* to = address(row);
#pragma unroll 1
    for (int i = Thread() % 8; i < (p.aligned ? channels / 8 : channels); i += 8) {
      if (p.aligned) {
        reinterpret_cast<uint4*>(to)[i] = *reinterpret_cast<const uint4*>(tile + S::Offset(row, i));
      } else {
        reinterpret_cast<uint16_t*>(to)[i] =
            reinterpret_cast<const uint16_t*>(tile + S::Offset(row, i / 8))[i % 8];
      }
    }
  }
}

// What a block is working on: some rows of its own, and the columns that they meet. It lies in
// shared memory, which spares registers.
struct alignas(16) Work {
  Sequence sequence;
  int kv_head;
  int split;
  int first_row;
  int rows;  // None when the work has run out.
  int first_column, end_column;
  int first_clear, end_clear;  // Every row meets these columns, so they need no mask.

  // Gives the block's tile.
  __device__ __forceinline__ int Place(const Params& p, int round) {
    const uint32_t run = blockIdx.x / p.tiles;
    split = run % p.splits;
    kv_head = run / p.splits % p.kv_heads;
    sequence = p.Locate(run / p.splits / p.kv_heads);
    return blockIdx.x % p.tiles + round * p.tiles;
  }

  __device__ __forceinline__ bool NeedsMask(int column, int columns) const {
    return column < first_clear || column + columns > end_clear;
  }
};

struct QueryRow {
  int query;
  int head;
};

// A row of a tile of queries. The last stands in for those past it.
__device__ __forceinline__ QueryRow RowOf(const Params& p, const Work& work, int row) {
  const uint32_t packed = work.first_row + min(row, work.rows - 1);
  return {static_cast<int>(packed / p.group),
          static_cast<int>(work.kv_head * p.group + packed % p.group)};
}

// One thread calls this. Later queries see more keys, so they start first.
template <int kRows>
__device__ __forceinline__ void AssignQueries(const Params& p, int round, Work& shared) {
  Work work;
  const int tile = work.Place(p, round);
  const Sequence& s = work.sequence;
  work.first_row = (CeilDiv(s.queries * p.group, kRows) - 1 - tile) * kRows;
  work.rows = work.first_row < 0 ? 0 : min(s.queries * p.group - work.first_row, kRows);
  const int first = max(work.first_row, 0) / p.group;
  const int last = max(work.first_row + work.rows - 1, 0) / p.group;
  work.first_column = p.FirstKey(s, first);
  work.end_column = p.EndKey(s, last);
  TakeSplit(work.split, p.splits, kTileKeys, work.first_column, work.end_column);
  work.first_clear = p.FirstKey(s, last);
  work.end_clear = p.EndKey(s, first);
  shared = work;
}

template <typename S>
__device__ __forceinline__ void CopyQueries(const Params& p, const Rows& rows, const Work& work,
                                            char* tile) {
  CopyTile<S, S::kRows>(p, tile, 0, work.rows, [&](int row) {
    const auto [query, head] = RowOf(p, work, row);
    return work.sequence.Query(rows, query, head);
  });
}

template <typename S>
__device__ __forceinline__ void StoreQueries(const Params& p, const Rows& rows, const Work& work,
                                             const char* tile) {
  StoreTile<S>(p, tile, work.rows, p.head_size, [&](int row) {
    const auto [query, head] = RowOf(p, work, row);
    return work.sequence.Query(rows, query, head);
  });
}

// Copies those of kKeys keys from `key` on that lie in [first, end), which is not empty. A warp's
// share is within one page.
template <typename S, int kKeys>
__device__ __forceinline__ void CopyKeys(const Params& p, const Rows& rows, const Work& work,
                                         int key, int first, int end, char* tile) {
  static_assert(kPageMultiple % (kKeys / kWarps) == 0);
  const int known = Clamp(key + Thread() / kWarpSize * (kKeys / kWarps), first, end - 1);
  const char* start = p.Key(rows, work.sequence, known, work.kv_head) + (key - known) * rows.token;
  CopyTile<S, kKeys>(p, tile, first - key, end - key,
                     [&](int row) { return start + row * rows.token; });
}

// Where a lane's accumulator elements lie: row `side` of fragment `m`, and element `i` of group
// `n`.
template <typename S>
__device__ __forceinline__ int LaneRow(int m, int side) {
  return 16 * S::RowFragment(m) + 8 * side + Thread() % kWarpSize / 4;
}
__device__ __forceinline__ int LaneColumn(int n, int i) {
  return 8 * n + 2 * (threadIdx.x % 4) + i % 2;
}

// Over the four lanes that share a row.
__device__ __forceinline__ float SumOverRow(float x) {
  x += __shfl_xor_sync(cuda::kAllLanes, x, 1);
  return x + __shfl_xor_sync(cuda::kAllLanes, x, 2);
}

__device__ __forceinline__ float Tanh(float x) {
  const float large = 1 - __fdividef(2, 1 + cuda::Exp2(2 * kToLog2 * x));
  return fabsf(x) < kSmallTanh ? SmallTanh(x) : large;
}

}  // namespace weft::attn::gpu
