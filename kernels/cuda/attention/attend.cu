// The attention kernel: it takes work items, walks their keys (walk.cuh), and writes the output. An
// item that is one of several parts leaves a partial instead, and the last to arrive merges them.
#include <utility>

#include "kernels/check.h"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/products.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/attention/walk.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {
namespace {

// Goes through the queries' tile.
template <typename Half, typename S>
__device__ __forceinline__ void WriteOutput(const Params& params, const Task& task,
                                            const FragmentSums<S> (&sums)[S::kRowFragments],
                                            char* tile) {
  StageOutput<Half, S>(sums, tile);
  __syncthreads();
  StoreRows<S>(params, task, tile);
}

template <typename S>
__device__ __forceinline__ float* Partial(const Params& params, const Task& task, int part,
                                          int row) {
  const int index = (task.first_partial + part * task.rows + row) * params.kv_heads + task.head;
  return params.partials + index * PartialFloats(S::kHeadSize);
}

template <typename S>
__device__ __forceinline__ void WritePartial(const Params& params, const Task& task,
                                             const FragmentSums<S>& sums) {
  const int lane = Thread() % kWarpSize;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int row = 8 * side + lane / 4;
    if (row >= task.rows) continue;
    auto* to = reinterpret_cast<float2*>(Partial<S>(params, task, task.part, row));
#pragma unroll
    for (int n = 0; n < 2 * S::kChannelFragments; ++n) {
      const uint32_t chunk = 2 * S::ChannelFragment(n / 2) + n % 2;
      if (!S::HasChunk(chunk)) continue;
      to[4 * chunk + lane % 4] = {sums.channels[n][2 * side], sums.channels[n][2 * side + 1]};
    }
    if (Thread() == 4 * (row % 8)) {
      to[S::kHeadSize / 2] = {sums.reference[side], sums.sum[2 * side]};
    }
  }
}

__device__ __forceinline__ bool ArrivesLast(const Params& params, Task& task) {
  __syncthreads();
  if (Thread() == 0) {
    task.arrived = ArriveAndWrap(params.arrivals + task.first_partial * params.kv_heads + task.head,
                                 task.parts);
  }
  __syncthreads();
  return task.arrived == task.parts - 1;
}

// A thread folds four channels of a row, with several parts in flight.
template <typename Half, typename S>
__device__ __forceinline__ void MergePartials(const Params& params, const Task& task) {
  constexpr int kInFlight = 16;
  constexpr int kVectors = S::kHeadSize / 4;
  const int parts = task.parts;
  const int stride = task.rows * params.kv_heads * PartialFloats(S::kHeadSize);
  for (int index = Thread(); index < task.rows * kVectors; index += kThreads) {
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
    uint16_t* out = params.out + RowOffset(params, task, row, params.out_stride);
    reinterpret_cast<uint2*>(out)[vector] = {Normalize<Half>(total.x, total.y, sum),
                                             Normalize<Half>(total.z, total.w, sum)};
  }
}

// One thread calls this. The task's keys start at the oldest that its first row sees.
__device__ __forceinline__ void Assign(const Params& params, uint32_t work, Task& task) {
  const ItemRange range = *params.range;
  if (work >= range.count * params.kv_heads) {
    task.head = kNone;
    return;
  }
  Task next{params.items[range.first + work / params.kv_heads]};
  next.head = work % params.kv_heads;
  const int position = next.first_position + next.first_row / params.group;
  next.first_key = max(next.first_key, position - params.window + 1);
  next.draws = range.count * params.kv_heads > gridDim.x;
  task = next;
}

template <typename Half, typename S>
__global__ void __launch_bounds__(kThreads, S::kBlocksPerMultiprocessor)
    Attend(const Params params) {
  extern __shared__ __align__(128) char shared[];
  Task& task = *reinterpret_cast<Task*>(shared + S::kSharedBytes - sizeof(Task));
  uint32_t ticket = blockIdx.x;
  while (true) {
    if (Thread() == 0) Assign(params, ticket, task);
    __syncthreads();
    if (task.head == kNone) return;
    FragmentSums<S> sums[S::kRowFragments];
    Walk<Half, S>(params, task, shared, sums);
    LetNextKernelStart();  // Any sooner, its blocks would pile up wherever there is room.

    // The next ticket is on its way while the results are written.
    uint32_t* tickets = params.tickets + static_cast<int>(S::kKind);
    ticket = Thread() == 0 && task.draws ? atomicInc(tickets, UINT32_MAX) : 0;
    if (!S::kNarrow || task.parts == 1) {
      WriteOutput<Half, S>(params, task, sums, shared);
    } else if constexpr (S::kNarrow) {
      WritePartial<S>(params, task, sums[0]);
      if (ArrivesLast(params, task)) MergePartials<Half, S>(params, task);
    }
    if (!task.draws) return;
    ticket += gridDim.x;
    __syncthreads();
  }
}

template <TileKind kKind, size_t... kIndex>
auto FindAttend(DType dtype, int head_size, std::index_sequence<kIndex...>) {
  void (*const f16[])(Params) = {Attend<F16, Shape<kKind, kHeadSizes[kIndex]>>...};
  void (*const bf16[])(Params) = {Attend<BF16, Shape<kKind, kHeadSizes[kIndex]>>...};
  size_t index = 0;
  while (index < sizeof...(kIndex) && kHeadSizes[index] != head_size) ++index;
  WEFT_CHECK(index < sizeof...(kIndex));
  return dtype == DType::kF16 ? f16[index] : bf16[index];
}

}  // namespace

Kernel<Params> AttendKernel(DType dtype, Tiling tiling) {
  constexpr auto kAll = std::make_index_sequence<std::size(kHeadSizes)>();
  if (tiling.narrow()) {
    return {"Attend (narrow)", FindAttend<TileKind::kNarrow>(dtype, tiling.head_size, kAll)};
  }
  return {"Attend (wide)", FindAttend<TileKind::kWide>(dtype, tiling.head_size, kAll)};
}

}  // namespace weft::cuda::attention
