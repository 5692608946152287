// From a task's sums to the output. An item that is one of several parts leaves a partial instead,
// and the last to arrive merges them.
#pragma once

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/products.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

template <typename S>
__device__ __forceinline__ float* Partial(const Params& params, const Task& task, int part,
                                          int row) {
  const int index = (task.first_partial + part * task.rows + row) * params.kv_heads + task.head;
  return params.partials + index * PartialFloats(S::kHeadSize);
}

template <typename S>
__device__ __forceinline__ void WritePartial(const Params& params, const Task& task, int first_row,
                                             const FragmentSums<S>& sums) {
  const int lane = Thread() % kWarpSize;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int row = first_row + 8 * side + lane / 4;
    if (row >= task.rows) continue;
    auto* to = reinterpret_cast<float2*>(Partial<S>(params, task, task.part, row));
#pragma unroll
    for (int n = 0; n < 2 * S::kChannelFragments; ++n) {
      const uint32_t chunk = 2 * S::ChannelFragment(n / 2) + n % 2;
      if (!S::HasChunk(chunk)) continue;
      to[4 * chunk + lane % 4] = {sums.channels[n][2 * side], sums.channels[n][2 * side + 1]};
    }
    // Several warps may have the row.
    if (Thread() % (S::kChannelWarps * kWarpSize) == 4 * (row % 8)) {
      to[S::kHeadSize / 2] = {sums.reference[side], sums.sum[2 * side]};
    }
  }
}

template <typename S>
__device__ __forceinline__ bool ArrivesLast(const Params& params, Task& task) {
  S::SyncWorkers();
  if (S::Worker() == 0) {
    task.arrived = ArriveAndWrap(params.arrivals + task.first_partial * params.kv_heads + task.head,
                                 task.parts);
  }
  S::SyncWorkers();
  return task.arrived == task.parts - 1;
}

// A thread folds four channels of a row, with several parts in flight.
template <typename Half, typename S>
__device__ __forceinline__ void MergePartials(const Params& params, const Task& task) {
  constexpr int kInFlight = 16;
  constexpr int kVectors = S::kHeadSize / 4;
  const int parts = task.parts;
  const int stride = task.rows * params.kv_heads * PartialFloats(S::kHeadSize);
  for (int index = S::Worker(); index < task.rows * kVectors; index += S::kWorkers) {
    const int row = index / kVectors;
    const int vector = index % kVectors;
    const float* partials = Partial<S>(params, task, 0, row);
    float reference = kNoReference;
    float sum = 0;
    float4 total = {0, 0, 0, 0};
    for (int first = 0; first < parts; first += kInFlight) {
      float2 headers[kInFlight];
      float4 channels[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        headers[i] = {kNoReference, 0};
        channels[i] = {0, 0, 0, 0};
        if (first + i >= parts) continue;
        const float* partial = partials + (first + i) * stride;
        headers[i] = __ldcg(reinterpret_cast<const float2*>(partial + S::kHeadSize));
        channels[i] = __ldcg(reinterpret_cast<const float4*>(partial) + vector);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Fold fold(reference, headers[i].x);
        reference = fold.reference();
        sum = fold(sum, headers[i].y);
        total = {fold(total.x, channels[i].x), fold(total.y, channels[i].y),
                 fold(total.z, channels[i].z), fold(total.w, channels[i].w)};
      }
    }
    if (params.sinks != nullptr) {
      sum = WithSink(sum, reference, params.sinks[RowHead(params, task, row)]);
    }
    uint16_t* out = params.out + RowOffset(params, task, row, params.out_stride);
    reinterpret_cast<uint2*>(out)[vector] = {Normalize<Half>(total.x, total.y, sum),
                                             Normalize<Half>(total.z, total.w, sum)};
  }
}

template <typename S>
__device__ __forceinline__ void AddSinks(const Params& params, const Task& task,
                                         FragmentSums<S> (&sums)[S::kRowFragments]) {
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    const int side = i % 2;
    const uint32_t row = 16 * S::RowFragment(i / 2) + 8 * side + Thread() % kWarpSize / 4;
    float& sum = sums[i / 2].sum[2 * side];
    sum = WithSink(sum, sums[i / 2].reference[side], params.sinks[RowHead(params, task, row)]);
  }
}

// All the workers call this. The output goes through `tile`, which has the queries' shape.
template <typename Half, typename S>
__device__ __forceinline__ void WriteResults(const Params& params, Task& task,
                                             FragmentSums<S> (&sums)[S::kRowFragments],
                                             char* tile) {
  if (task.parts == 1) {
    if (params.sinks != nullptr) AddSinks<S>(params, task, sums);
    StageOutput<Half, S>(sums, tile);
    S::SyncWorkers();
    StoreRows<S>(params, task, tile);
    return;
  }
#pragma unroll
  for (int m = 0; m < S::kRowFragments; ++m) {
    WritePartial<S>(params, task, 16 * S::RowFragment(m), sums[m]);
  }
  if (ArrivesLast<S>(params, task)) MergePartials<Half, S>(params, task);
}

}  // namespace weft::cuda::attention
