// The attention kernel of every chip: it takes work items (tasks.cuh), walks their keys with
// mma.sync (walk.cuh), and writes the results (results.cuh).
#include <utility>

#include "kernels/check.h"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/tasks.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/attention/walk.cuh"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {
namespace {

template <typename Half, typename S>
__global__ void __launch_bounds__(kThreads, S::kBlocksPerMultiprocessor)
    Attend(const Params params) {
  extern __shared__ __align__(128) char shared[];
  TakeTasks<Half, S>(params, shared, [&](const Task& task, auto& sums) {
    Walk<Half, S>(params, task, shared, sums);
  });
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
