// How a matmul norms its own inputs, which spares the norm a launch.
//
// The blocks draw the rows by ticket, and then wait until all the rows are done. A row that is
// waited for is thus always with a block that is running, however many blocks the chip holds at
// once and in whatever order it starts them. Both counts wrap to zero with their last use.
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/ops/norm.cuh"

namespace weft::cuda {

// The block's first kNormThreads threads call this.
template <typename Half>
__device__ __forceinline__ void NormInputs(const MatmulParams& params, float* shared) {
  const InputNorm& norm = params.norm;
  const int rows = params.in.rows;
  // Each block draws one ticket too many, and adds one to the rows that are done as it leaves.
  const uint32_t last_count = rows + gridDim.x * gridDim.y * gridDim.z - 1;
  const bool leads = threadIdx.x == 0;
  int* const drawn = reinterpret_cast<int*>(shared + kNormSharedFloats);

  int ticket = leads ? atomicInc(&norm.counts->tickets, last_count) : 0;
  int rows_normed = 0;
#pragma unroll 1
  for (;; ++rows_normed) {
    if (leads) *drawn = ticket;
    SyncNormThreads();
    const int row = *drawn;
    if (row >= rows) break;
    // The next ticket is on its way while this row is normed.
    if (leads) ticket = atomicInc(&norm.counts->tickets, last_count);
    uint16_t* const out = static_cast<uint16_t*>(params.in.data) + row * params.in.stride;
    NormRow(norm.view, norm.from + row * norm.stride, shared,
            [&](int column, const float4& y) { StoreVector<Half>(out + column, y); });
    SyncNormThreads();
  }

  if (!leads) return;
  if (rows_normed > 0) AddAndPublish(&norm.counts->done, rows_normed);
  AwaitCount(&norm.counts->done, rows);
  atomicInc(&norm.counts->done, last_count);
}

// The summing threads call this in place of AwaitEarlierKernels(). It borrows the first stage's
// inputs at `shared`. If it returns true, a barrier must come before any thread loads an input.
template <typename Half>
__device__ __forceinline__ bool AwaitInputs(const MatmulParams& params, float* shared) {
  const bool norms = params.norm.from != nullptr;
  const bool helps = norms && threadIdx.x < kNormThreads;
  if (helps && blockIdx.x + blockIdx.y + blockIdx.z == 0) PrefetchScale(params.norm.view);
  AwaitEarlierKernels();
  if (helps) NormInputs<Half>(params, shared);
  return norms;
}

}  // namespace weft::cuda
