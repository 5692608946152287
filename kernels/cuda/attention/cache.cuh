// From the paged cache to a tile of 16-bit keys or values in shared memory.
//
// Each warp brings one page. A thread owns one chunk of each line in four rows, 4 apart. An int8
// cache sends the thread's codes and scales to those same chunks, and the thread expands them in
// place, so both kinds of cache share all the rest. Slots outside the task's keys become zeros.
#pragma once

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/ring.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

// This warp's page in the tile that starts at `key`, or the task's last page if there is none.
__device__ __forceinline__ uint32_t PageOf(const Params& params, const Task& task, int key) {
  return PageAt(params, task, min(key + Thread() / kWarpSize * kPageTokens, task.end_key - 1));
}

// This thread's four rows of the tile that starts at `key`.
template <typename S>
class OwnRows {
 public:
  __device__ __forceinline__ OwnRows(const Task& task, int key) {
    const uint32_t thread = Thread();
    const uint32_t row = thread / kWarpSize * kPageTokens + thread % kWarpSize / 8;
    offset_ = S::Offset(row, thread % 8);
    past_first_ = key + row - task.first_key;
    keys_ = task.end_key - task.first_key;
  }

  __device__ __forceinline__ bool Wanted(int row) const { return past_first_ + 4 * row < keys_; }
  __device__ __forceinline__ uint32_t Offset(int row, int line) const {
    return (offset_ ^ row % 2 * 64) + 4 * row * S::kRowBytes + S::kLineBytes * line;
  }
  // Eight bytes of the third row. Neighbouring rows take different halves, and so different banks.
  __device__ __forceinline__ uint32_t ScalesOffset(int line) const {
    return Offset(2, line) + offset_ / S::kRowBytes % 2 * 8;
  }

 private:
  uint32_t offset_;
  uint32_t past_first_;
  uint32_t keys_;
};

// This thread's share of the copy of one tile.
template <typename S>
class TileCopy {
 public:
  __device__ __forceinline__ TileCopy(const Params& params, const Task& task, int key,
                                      uint32_t page, Sheet sheet, int slab)
      : rows_(task, key), first_line_(slab * S::kLines) {
    const uint32_t index = 2 * task.head + static_cast<int>(sheet);
    from_ = params.cache + uint64_t{page} * params.page_bytes +
            (index * params.sheet_bytes + FirstChunk(Thread()));
  }

  __device__ __forceinline__ void Start(const Params& params, uint32_t tile) const {
    if (params.int8) {
      CopyRow(tile, 0, rows_.Wanted(0) || rows_.Wanted(1));
      CopyRow(tile, 1, rows_.Wanted(2) || rows_.Wanted(3));
      CopyScales(tile);
    } else {
#pragma unroll
      for (int row = 0; row < 4; ++row) CopyRow(tile, row, rows_.Wanted(row));
    }
  }

 private:
  static __device__ __forceinline__ uint32_t FirstChunk(uint32_t thread) {
    return thread % kWarpSize / 8 * 2 * S::kHeadSize + thread % 8 * 16;
  }

  __device__ __forceinline__ void CopyRow(uint32_t tile, int row, bool wanted) const {
#pragma unroll
    for (int line = 0; line < S::kLines; ++line) {
      if (!S::HasChunk(8 * line + threadIdx.x % 8)) continue;
      CopyAsyncOrZero(tile + rows_.Offset(row, line),
                      from_ + 4 * row * 2 * S::kHeadSize + 128 * (first_line_ + line), wanted);
    }
  }

  __device__ __forceinline__ void CopyScales(uint32_t tile) const {
    const uint32_t thread = Thread();
    const uint32_t block = thread % kWarpSize / 8 * ScaleBlocks(S::kHeadSize) + thread % 8 / 4;
    const char* scales = from_ + (kPageTokens * S::kHeadSize + 8 * block - FirstChunk(thread));
    const bool wanted = rows_.Wanted(0) || rows_.Wanted(1) || rows_.Wanted(2) || rows_.Wanted(3);
#pragma unroll
    for (int line = 0; line < S::kLines; ++line) {
      if (!S::HasChunk(8 * line + thread % 8)) continue;
      CopyAsync8OrZero(tile + rows_.ScalesOffset(line), scales + 16 * (first_line_ + line), wanted);
    }
  }

  OwnRows<S> rows_;
  int first_line_;  // Of the slab, in the head.
  const char* from_;
};

// Eight codes times their scale. A code's byte is put where it counts ones in the float 2^15, and
// one exact FMA both takes the offsets off and scales it.
template <typename Half>
__device__ __forceinline__ uint4 Expand(uint32_t low, uint32_t high, float scale) {
  const float offset = -(0x1p15f + 128) * scale;
  const auto value = [&](uint32_t codes, int byte) {
    return fmaf(__uint_as_float(__byte_perm(codes, 0x47000000, 0x7404 + 16 * byte)), scale, offset);
  };
  return {Half::Pack(value(low, 0), value(low, 1)), Half::Pack(value(low, 2), value(low, 3)),
          Half::Pack(value(high, 0), value(high, 1)), Half::Pack(value(high, 2), value(high, 3))};
}

// Expands this thread's chunks of a tile in place.
template <typename Half, typename S>
__device__ __forceinline__ void Dequantize(const Task& task, int key, char* tile) {
  const OwnRows<S> rows(task, key);
#pragma unroll 1
  for (int line = 0; line < S::kLines && S::HasChunk(8 * line + Thread() % 8); ++line) {
    const auto chunk = [&](int row) -> uint4& {
      return *reinterpret_cast<uint4*>(tile + rows.Offset(row, line));
    };
    const uint4 upper = chunk(0);
    const uint4 lower = chunk(1);
    const uint2 scales = *reinterpret_cast<const uint2*>(tile + rows.ScalesOffset(line));
    const float2 upper_scales = Unpack<F16>(scales.x);
    const float2 lower_scales = Unpack<F16>(scales.y);
    chunk(0) = Expand<Half>(upper.x, upper.y, rows.Wanted(0) ? upper_scales.x : 0);
    chunk(1) = Expand<Half>(upper.z, upper.w, rows.Wanted(1) ? upper_scales.y : 0);
    chunk(2) = Expand<Half>(lower.x, lower.y, rows.Wanted(2) ? lower_scales.x : 0);
    chunk(3) = Expand<Half>(lower.z, lower.w, rows.Wanted(3) ? lower_scales.y : 0);
  }
}

// A task's tiles, as the Source of a CopyRing. Page numbers are read a whole ring ahead of their
// use, so the first ones can be on their way before AwaitEarlierKernels().
template <typename Half, typename S>
class CachedTiles {
 public:
  __device__ __forceinline__ CachedTiles(const Params& params, const Task& task, int key)
      : params_(params), task_(task) {
#pragma unroll
    for (int i = 0; i < S::kStages; ++i) pages_[i] = PageOf(params, task, key + i * kTileKeys);
  }

  __device__ __forceinline__ auto Plan(Sheet sheet, int key, int slab = 0) {
    const TileCopy<S> copy(params_, task_, key, pages_[0], sheet, slab);
    if (sheet == Sheet::kValues && slab == S::kSlabs - 1) {
#pragma unroll
      for (int i = 1; i < S::kStages; ++i) pages_[i - 1] = pages_[i];
      pages_[S::kStages - 1] = PageOf(params_, task_, key + S::kStages * kTileKeys);
    }
    return [this, copy](char* tile) { copy.Start(params_, SharedAddress(tile)); };
  }

  __device__ __forceinline__ void Unpack(int key, char* tile) const {
    if (params_.int8) Dequantize<Half, S>(task_, key, tile);
  }

 private:
  const Params& params_;
  const Task& task_;
  uint32_t pages_[S::kStages];
};

}  // namespace weft::cuda::attention
