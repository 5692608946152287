// From the router's logits to each row's picks, and to the runs that the experts' matmuls work on.
//
// Layout: a warp takes a row, and deals its experts round the lanes. The last warp to finish turns
// the counts of picks into runs.
//
// Order of summation: a lane adds its terms in order, and ReduceWarp adds the lanes.
#include <cmath>
#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/ops/block.cuh"

namespace weft::cuda {
namespace {

static_assert(kRouteThreads == kWarpSize && Routing::kMostChosen <= kWarpSize);

// No two are equal, and the larger goes first. Each is above 0, which thus marks what is left out.
using Key = uint64_t;

__device__ __forceinline__ Key KeyOf(float rank, int index) {
  const uint32_t bits = __float_as_uint(fmaxf(rank, -INFINITY) + 0.0f);  // No NaN, and no -0.
  const uint32_t ordered = bits >> 31 ? ~bits : bits | 0x80000000u;
  return Key{ordered} << 32 | static_cast<uint32_t>(~index);
}

__device__ __forceinline__ float RankOf(Key key) {
  const auto ordered = static_cast<uint32_t>(key >> 32);
  return __uint_as_float(ordered >> 31 ? ordered & 0x7FFFFFFFu : ~ordered);
}

// The least of the `wanted` largest keys. A lane reads only those that it would be dealt.
__device__ __forceinline__ Key LeastOfLargest(const Key* keys, int count, int wanted) {
  Key bound = ~Key{0};
#pragma unroll 1
  for (; wanted > 0; --wanted) {
    Key next = 0;
    for (int i = Lane(); i < count; i += kWarpSize)
      next = keys[i] < bound ? max(next, keys[i]) : next;
    bound = ReduceWarp(next, Larger());
  }
  return bound;
}

__device__ __forceinline__ void LeaveOutWeakGroups(const RoutingView& routing, Key* keys) {
  __shared__ Key group_keys[Routing::kMostExperts / 2];
  const int size = routing.experts / routing.groups;
  __syncwarp();
  for (int group = Lane(); group < routing.groups; group += kWarpSize) {
    Key first = 0;
    Key second = 0;
    for (int i = group * size; i < (group + 1) * size; ++i) {
      second = max(second, min(first, keys[i]));
      first = max(first, keys[i]);
    }
    group_keys[group] = KeyOf(RankOf(first) + RankOf(second), group);
  }
  __syncwarp();
  const Key least = LeastOfLargest(group_keys, routing.groups, routing.chosen_groups);
  for (int i = Lane(); i < routing.experts; i += kWarpSize) {
    if (group_keys[i / size] < least) keys[i] = 0;
  }
}

__device__ __forceinline__ float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

// Lane i gets the row's expert number i, by rising index. Lanes that are left over get none.
__device__ __forceinline__ int ChooseExperts(const RoutingView& routing, const float* logits) {
  __shared__ Key keys[Routing::kMostExperts];
  __shared__ int chosen[Routing::kMostChosen];
#pragma unroll 4
  for (int i = Lane(); i < routing.experts; i += kWarpSize) {
    float rank = logits[i];
    if (routing.score == Routing::Score::kSigmoid) {
      rank = Sigmoid(rank) + (routing.biases != nullptr ? routing.biases[i] : 0);
    }
    keys[i] = KeyOf(rank, i);
  }
  if (routing.groups > 1) LeaveOutWeakGroups(routing, keys);

  const Key least = LeastOfLargest(keys, routing.experts, routing.chosen);
  for (int first = 0, found = 0; found < routing.chosen; first += kWarpSize) {
    const int expert = first + Lane();
    const bool is_chosen = expert < routing.experts && keys[expert] >= least;
    const uint32_t lanes = __ballot_sync(kAllLanes, is_chosen);
    if (is_chosen) chosen[found + __popc(lanes & ((1u << Lane()) - 1))] = expert;
    found += __popc(lanes);
  }
  __syncwarp();
  return Lane() < routing.chosen ? chosen[Lane()] : Pick::kNoExpert;
}

__device__ __forceinline__ float Softmax(const float* logits, int count, float logit) {
  float largest = -INFINITY;
  for (int i = Lane(); i < count; i += kWarpSize) largest = fmaxf(largest, logits[i]);
  largest = ReduceWarp(largest, Larger());
  float total = 0;
  for (int i = Lane(); i < count; i += kWarpSize) total += expf(logits[i] - largest);
  return expf(logit - largest) / ReduceWarp(total, Plus());
}

__device__ __forceinline__ Pick PickOfLane(const RouteParams& params, const float* logits) {
  const RoutingView& routing = params.routing;
  Pick pick{ChooseExperts(routing, logits)};
  const bool picks = pick.expert != Pick::kNoExpert;
  if (picks) pick.turn = atomicAdd(&params.counts->picks[pick.expert], 1);
  const float logit = picks ? logits[pick.expert] : -INFINITY;
  float score = routing.score == Routing::Score::kSigmoid ? Sigmoid(logit)
                                                          : Softmax(logits, routing.experts, logit);
  constexpr float kLeastTotal = 1e-20f;  // Every sigmoid may be 0.
  if (routing.renormalizes) score /= ReduceWarp(score, Plus()) + kLeastTotal;
  if (picks) pick.weight = score * routing.gains[pick.expert];
  return pick;
}

__device__ __forceinline__ void CutIntoRuns(const RouteParams& params) {
  __shared__ int counts[Routing::kMostExperts];
  const int experts = params.routing.experts;
#pragma unroll 4
  for (int i = Lane(); i < experts; i += kWarpSize) {
    counts[i] = atomicExch(&params.counts->picks[i], 0);
  }
  // Hands each lane `count` more of what `total` counts, and returns where they start.
  const auto take = [](int& total, int count) {
    const int end = total + ScanWarp(count);
    total = __shfl_sync(kAllLanes, end, kWarpSize - 1);
    return end - count;
  };
  int rows = 0;
  int runs = 0;
  for (int expert = Lane(); expert < RoundUp(experts, kWarpSize); expert += kWarpSize) {
    const int count = expert < experts ? counts[expert] : 0;
    const int start = take(rows, count);
    RowRun* run = params.runs + take(runs, CeilDiv(count, params.run_rows));
    if (count > 0) params.grouping.starts[expert] = start;
#pragma unroll 1
    for (int row = 0; row < count; row += params.run_rows) {
      *run++ = {start + row, min(params.run_rows, count - row), expert};
    }
  }
  for (int i = runs + Lane(); i < params.run_count; i += kWarpSize) params.runs[i] = {};
}

__global__ void __launch_bounds__(kRouteThreads) RouteRows(const RouteParams params) {
  LetNextKernelStart();
  const int row = blockIdx.x;
  const bool is_real = params.real_rows == nullptr || row < *params.real_rows;
  AwaitEarlierKernels();

  const float* logits = static_cast<const float*>(params.logits.data) + row * params.logits.stride;
  const Pick pick = is_real ? PickOfLane(params, logits) : Pick{};
  const Grouping& grouping = params.grouping;
  if (Lane() < grouping.chosen) grouping.picks[row * grouping.chosen + Lane()] = pick;

  __syncthreads();
  const int rows = gridDim.x;
  const bool last = Lane() == 0 && ArriveAndWrap(&params.counts->rows_done, rows) == rows - 1;
  if (__syncthreads_or(last)) CutIntoRuns(params);
}

}  // namespace

Kernel<RouteParams> RouteKernel() { return {"routing", RouteRows}; }

}  // namespace weft::cuda
