// Sampling by the rule in kernels/batch.h, a block for each row.
//
// Nothing is sorted. top_k, top_p and min_p each come down to a least key or weight to keep, and a
// cut is found by histograms over ever narrower ranges of keys. Those sums are of integers, so
// their order does not matter; the one float sum, for logprobs, follows the vocabulary's size.
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/ops/block.cuh"
#include "kernels/cuda/ops/kernels.h"
#include "kernels/cuda/ops/logits.cuh"

namespace weft::cuda {
namespace {

constexpr float kLog2E = 1.4426950409f;
constexpr float kFullWeight = 0x1p32f;
constexpr float kWeightlessBelow = 23;  // 2^32 * exp(-23) < 1
constexpr int kBinBits = 11;
static_assert(1 << kBinBits == 2 * kMostBlockThreads, "A thread scans two bins");
static_assert(kMaxBiasesPerRow <= kMostBlockThreads, "A thread applies one bias");

// Shared memory has no 64-bit addition of its own, and a loop of exchanges is far slower.
__device__ __forceinline__ void AddToBin(uint2& bin, uint64_t amount) {
  const auto low = static_cast<uint32_t>(amount);
  const uint32_t before = atomicAdd(&bin.x, low);
  const auto high = static_cast<uint32_t>((amount + before) >> 32);
  if (high != 0) atomicAdd(&bin.y, high);
}

__device__ __forceinline__ uint64_t TotalOf(uint2 bin) { return uint64_t{bin.y} << 32 | bin.x; }

// The highest key in [low, high] such that the tokens from it up to `high` measure at least
// `needed_of(total)`, which must lie between 1 and the total over the whole range.
template <typename Measure, typename NeededOf>
__device__ __forceinline__ uint32_t FindCut(const Logits& logits, uint32_t low, uint32_t high,
                                            const Measure& measure, const NeededOf& needed_of) {
  __shared__ uint2 bins[2 * kMostBlockThreads];  // From `high` down.
  __shared__ uint32_t cut_bin;
  __shared__ uint64_t needed_in_bin;
  uint2* my_bins = bins + 2 * threadIdx.x;
  uint64_t needed = 0;
  while (low < high) {
    const int shift = max(0, 32 - __clz(high - low) - kBinBits);
    my_bins[0] = my_bins[1] = {};
    __syncthreads();
    logits.ForEach(logits.all(), [&](float logit, int) {
      const uint32_t down = high - KeyOf(logit);
      if (down <= high - low) AddToBin(bins[down >> shift], measure(logit));
    });
    __syncthreads();

    const uint64_t first = TotalOf(my_bins[0]);
    const uint64_t both = first + TotalOf(my_bins[1]);
    const uint64_t in_warp = ScanWarp(both);
    const uint64_t warp_total = ShareAmongWarps(in_warp);
    const uint64_t above = ReduceWarp(Lane() < Warp() ? warp_total : 0, Plus()) + in_warp - both;
    if (needed == 0) needed = needed_of(ReduceWarp(warp_total, Plus()));
    if (above < needed && needed <= above + both) {
      const bool second = above + first < needed;
      cut_bin = 2 * threadIdx.x + second;
      needed_in_bin = needed - above - (second ? first : 0);
    }
    __syncthreads();
    needed = needed_in_bin;
    high -= cut_bin << shift;
    low = high - min(high - low, (1u << shift) - 1);
  }
  return high;
}

// The first token at which the running weight passes its share of the total.
template <typename Weigh>
__device__ __forceinline__ int Draw(const Logits& logits, uint64_t draw, const Weigh& weigh) {
  TokenRange range = logits.all();
  uint64_t target = 0;
  for (bool whole = true; range.end - range.begin > 1; whole = false) {
    uint64_t sum = 0;
    logits.ForEach(range, [&](float logit, int) { sum += weigh(logit); });
    const uint64_t part = ShareAmongWarps(ReduceWarp(sum, Plus()));
    const uint64_t running = ScanWarp(part);
    if (whole) target = __umul64hi(draw, __shfl_sync(kAllLanes, running, kWarpSize - 1));
    const int passed = __popc(__ballot_sync(kAllLanes, running <= target));
    target -= __shfl_sync(kAllLanes, running - part, passed);
    range = range.Part(passed);
  }
  return range.begin;
}

// `my_best` is from this thread's Scan() of the logits.
__device__ __forceinline__ int Choose(const Logits& logits, Rank my_best, uint64_t draw) {
  const Sampling& sampling = logits.sampling;
  const Rank best = ReduceBlock(my_best, Larger());
  if (sampling.temperature == 0) return TokenAt(best);

  const float largest = LogitAt(best);
  const float sharpness = fminf(kLog2E / sampling.temperature, 0x1p127f);
  const auto weight_of = [&](float logit) {
    return __float2ull_rz(Exp2(Below(largest, logit) * sharpness) * kFullWeight);
  };

  uint32_t least_key = 0;
  if (sampling.top_k > 0 && sampling.top_k < logits.count) {
    // Every thread has a token as high as the lowest of their bests, so few others need counting.
    if (sampling.top_k <= kMostBlockThreads) least_key = ~ReduceBlock(~my_best, Larger()) >> 32;
    least_key = FindCut(
        logits, least_key, KeyOf(largest), [](float) { return uint64_t{1}; },
        [&](uint64_t) { return static_cast<uint64_t>(sampling.top_k); });
  }
  if (sampling.top_p < 1) {
    const float weightless = fmaxf(largest - kWeightlessBelow * sampling.temperature, -INFINITY);
    const uint64_t share = __float2ull_ru(sampling.top_p * 0x1p64f);
    least_key = FindCut(logits, max(least_key, KeyOf(weightless)), KeyOf(largest), weight_of,
                        [&](uint64_t total) -> uint64_t {
                          return __umul64hi(share, total) + (share * total != 0 || share == 0);
                        });
  }
  const float least_logit = least_key == 0 ? -INFINITY : LogitOf(least_key);
  const uint64_t least_weight = __float2ull_ru(fminf(sampling.min_p, 1) * kFullWeight);
  return Draw(logits, draw, [&](float logit) -> uint64_t {
    const uint64_t weight = logit >= least_logit ? weight_of(logit) : 0;
    return weight >= least_weight ? weight : 0;
  });
}

__device__ __forceinline__ void Describe(const Logits& raw, int token, int alternatives,
                                         SampleResult& result) {
  // Lane w keeps the best token of part w that has not been listed.
  Rank part_best = ShareAmongWarps(ReduceWarp(raw.Scan().best, Larger()));
  const float largest = LogitAt(ReduceWarp(part_best, Larger()));
  float sum = 0;
  int ahead = 0;
  const Rank chosen = RankOf(raw.Raw(token), token);
  raw.ForEach(raw.all(), [&](float logit, int other) {
    sum += Exp2(Below(largest, logit) * kLog2E);
    ahead += RankOf(logit, other) > chosen;
  });
  const float log_total = logf(ReduceBlock(sum, Plus()));
  ahead = ReduceBlock(ahead, Plus());
  if (threadIdx.x == 0) {
    result.chosen.logprob = Below(largest, raw.Raw(token)) - log_total;
    result.rank = 1 + ahead;
  }

  for (int i = 0; i < min(alternatives, raw.count); ++i) {
    const Rank best = ReduceWarp(part_best, Larger());
    if (threadIdx.x == 0)
      result.top[i] = {TokenAt(best), Below(largest, LogitAt(best)) - log_total};
    const int part = __popc(__ballot_sync(kAllLanes, part_best == best) - 1);
    Rank next = 0;
    raw.ForEach(raw.all().Part(part), [&](float logit, int other) {
      const Rank rank = RankOf(logit, other);
      if (rank < best && rank > next) next = rank;
    });
    next = ReduceBlock(next, Larger());
    if (Lane() == part) part_best = next;
  }
}

__global__ void __launch_bounds__(kMostBlockThreads) SampleRows(const SamplerParams params) {
  LetNextKernelStart();
  const DeviceBatch& batch = params.batch;
  const int sample = params.first_sample + blockIdx.x;
  const bool wanted = sample < batch.counts->samples;
  const SampleRow row = wanted ? batch.samples[sample] : SampleRow{};
  AwaitEarlierKernels();
  if (!wanted) return;

  float* values = static_cast<float*>(params.logits.data) + blockIdx.x * params.logits.stride;
  const Logits raw{values, params.vocabulary};
  const Logits::Survey survey = raw.Scan();
  SampleResult& result = batch.results[sample];
  int token = row.scored_token;
  if (__syncthreads_or(!survey.finite)) {
    if (threadIdx.x != 0) return;
    result.chosen = {token == kNone ? 0 : token, 0};
    result.rank = 0;
    result.finite = false;
    if (token == kNone && row.slot != kNone) batch.last_sampled[row.slot] = 0;
    return;
  }

  if (token == kNone) {
    float* biased = nullptr;
    float unbiased = 0;
    if (threadIdx.x < row.bias_count) {
      const LogitBias bias = batch.biases[row.first_bias + threadIdx.x];
      biased = values + bias.token;
      unbiased = *biased;
      *biased = unbiased + bias.bias;
    }
    __syncthreads();
    uint32_t* uses = row.sampling.has_penalties()
                         ? params.uses + static_cast<size_t>(row.slot) * params.vocabulary
                         : nullptr;
    const uint32_t* mask = row.mask == kNone ? nullptr : batch.masks + row.mask;
    const Logits logits{values, params.vocabulary, uses, row.sampling, mask};
    const bool adjusted = row.bias_count > 0 || uses != nullptr || mask != nullptr;
    token = Choose(logits, adjusted ? logits.Scan().best : survey.best, row.draw);
    if (biased != nullptr) *biased = unbiased;
    if (threadIdx.x == 0 && row.slot != kNone) {
      batch.last_sampled[row.slot] = token;
      if (uses != nullptr) uses[token] += 2;
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) {
    result.chosen = {token, 0};
    result.rank = 0;
    result.finite = true;
  }
  if (row.top_logprobs != kNone) Describe(raw, token, row.top_logprobs, result);
}

__global__ void __launch_bounds__(kMostBlockThreads) ReplaceHistory(const SamplerParams params) {
  const SlotHistory history = params.batch.slot_histories[blockIdx.x];
  AwaitEarlierKernels();
  uint32_t* uses = params.uses + static_cast<size_t>(history.slot) * params.vocabulary;
  for (int i = threadIdx.x; i < params.vocabulary; i += kMostBlockThreads) uses[i] = 0;
  __syncthreads();
  const int32_t* tokens = params.batch.history + history.first_token;
  for (int i = threadIdx.x; i < history.prompt_tokens + history.output_tokens;
       i += kMostBlockThreads) {
    if (i < history.prompt_tokens) {
      atomicOr(uses + tokens[i], 1);
    } else {
      atomicAdd(uses + tokens[i], 2);
    }
  }
}

}  // namespace

Kernel<SamplerParams> SampleKernel() { return {"sampling", SampleRows}; }
Kernel<SamplerParams> ReplaceHistoryKernel() { return {"penalty history", ReplaceHistory}; }

}  // namespace weft::cuda
