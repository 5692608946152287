// How the blocks of a launch share its work items. A block starts with the (item, head) of its own
// number, and then draws tickets for more.
#pragma once

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/products.cuh"
#include "kernels/cuda/attention/results.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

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

// walk(task, sums) adds a task's keys to empty sums, and leaves the start of `shared` free for the
// output. The task lies at its end.
template <typename Half, typename S, typename WalkKeys>
__device__ __forceinline__ void TakeTasks(const Params& params, char* shared, WalkKeys walk) {
  Task& task = *reinterpret_cast<Task*>(shared + S::kSharedBytes - sizeof(Task));
  uint32_t ticket = blockIdx.x;
  while (true) {
    if (Thread() == 0) Assign(params, ticket, task);
    __syncthreads();
    if (task.head == kNone) return;
    FragmentSums<S> sums[S::kRowFragments];
    walk(task, sums);
    LetNextKernelStart();  // Any sooner, its blocks would pile up wherever there is room.

    // The next ticket is on its way while the results are written. The last resets the count.
    ticket = Thread() == 0 && task.draws > 0 ? atomicInc(params.tickets, task.draws - 1) : 0;
    WriteResults<Half, S>(params, task, sums, shared);
    if (task.draws == 0) return;
    ticket += gridDim.x;
    __syncthreads();
  }
}

}  // namespace weft::cuda::attention
