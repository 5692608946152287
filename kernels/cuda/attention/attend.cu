// The attention kernel of every chip: it takes work items, walks their keys with mma.sync
// (walk.cuh), and writes the results (results.cuh).
#include <utility>

#include "kernels/check.h"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/products.cuh"
#include "kernels/cuda/attention/results.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/attention/walk.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {
namespace {

// One thread calls this.
__device__ __forceinline__ void Assign(const Params& params, uint32_t work, Task& task) {
  const ItemRange range = *params.range;
  const uint32_t all_work = range.count * params.kv_heads;
  if (work >= all_work) {
    task.head = kNone;
    return;
  }
  Task next{params.items[range.first + work / params.kv_heads]};
  next.head = work % params.kv_heads;
  next.draws = all_work > gridDim.x ? all_work : 0;
  if (!params.appends) next.appenders = 0;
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

    // The next ticket is on its way while the results are written. The last resets the count.
    ticket = Thread() == 0 && task.draws > 0 ? atomicInc(params.tickets, task.draws - 1) : 0;
    WriteResults<Half, S>(params, task, sums, shared);
    if (task.draws == 0) return;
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
