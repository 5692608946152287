// The kernels that need no tensor cores. Each takes both 16-bit types.
#include <cmath>

#include "kernels/attention/cuda/kernels.h"
#include "kernels/attention/cuda/tiles.cuh"
#include "kernels/attention/dropout.h"

namespace weft::attn::gpu {
namespace {

struct Load {
  __device__ __forceinline__ float operator()(const char* row, DType dtype, int index) const {
    if (dtype == DType::kF32) return reinterpret_cast<const float*>(row)[index];
    const uint16_t half = reinterpret_cast<const uint16_t*>(row)[index];
    return dtype == DType::kF16 ? cuda::F16::ToFloat(half) : cuda::BF16::ToFloat(half);
  }
};

__device__ __forceinline__ void Store(float value, char* row, DType dtype, int index) {
  reinterpret_cast<uint16_t*>(row)[index] =
      dtype == DType::kF16 ? cuda::ToHalf<cuda::F16>(value) : cuda::ToHalf<cuda::BF16>(value);
}

// A token that has no slot in the cache is left out.
__global__ void __launch_bounds__(kElementwiseThreads) AppendTokens(const Params p) {
  const int tokens = max(p.append.tokens, p.query_tokens);
  const int b = blockIdx.x / tokens;
  const int token = blockIdx.x % tokens;
  const int before = p.CachedBefore(b);
  if (p.append.pairs > 0 && token < p.query_tokens) {
    const int position = before + (p.append.queries_advance ? token : 0);
    for (int i = threadIdx.x; i < p.heads * p.head_size; i += blockDim.x) {
      const int head = i / p.head_size;
      const int channel = i % p.head_size;
      Store(Rotated(p, p.q.At(b, token, head), position, channel, Load()),
            p.rotated.At(b, token, head), p.dtype, channel);
    }
  }
  if (token >= p.append.tokens || before + token >= p.key_tokens) return;
  const Slot slot = p.SlotAt(p.Locate(b), before + token);
  if (!slot.exists || p.cache_lengths[b] < 0) return;
  for (int i = threadIdx.x; i < p.kv_heads * p.head_size; i += blockDim.x) {
    const int head = i / p.head_size;
    const int channel = i % p.head_size;
    Store(Rotated(p, p.append.k.At(b, token, head), before + token, channel, Load()),
          p.k.At(slot.batch, slot.token, head), p.dtype, channel);
    reinterpret_cast<uint16_t*>(p.v.At(slot.batch, slot.token, head))[channel] =
        reinterpret_cast<const uint16_t*>(p.append.v.At(b, token, head))[channel];
  }
}

// A thread folds one channel of a row's partials, from left to right.
__global__ void __launch_bounds__(kElementwiseThreads) Merge(const Params p) {
  const int head = blockIdx.x % p.heads;
  const int query = blockIdx.x / p.heads % p.query_tokens;
  const int b = blockIdx.x / p.heads / p.query_tokens;
  const int channel = threadIdx.x;
  if (channel >= p.head_size) return;
  const auto* partial = reinterpret_cast<const float*>(p.partials.At(b, query, head));
  float reference = cuda::attention::kNoReference;
  float sum = 0;
  float total = 0;
#pragma unroll 8
  for (int split = 0; split < p.splits; ++split, partial += p.partial_floats()) {
    const cuda::attention::Fold fold(reference, partial[p.head_size]);
    reference = fold.reference();
    sum = fold(sum, partial[p.head_size + 1]);
    total = fold(total, partial[channel]);
  }
  Store(sum == 0 ? 0 : __fdividef(total, sum), p.out.At(b, query, head), p.dtype, channel);
  if (channel == 0 && p.lse.data != nullptr) {
    *reinterpret_cast<float*>(p.lse.At(b, query, head)) =
        sum == 0 ? INFINITY : (reference + __log2f(sum)) * kFromLog2;
  }
}

// A thread computes one score again. This output is for inspection, and quadratic in any case.
__global__ void __launch_bounds__(kElementwiseThreads) Probabilities(const Params p) {
  const int query = blockIdx.x % p.max_queries;
  const int head = blockIdx.x / p.max_queries % p.heads;
  const Sequence s = p.Locate(blockIdx.x / p.max_queries / p.heads);
  const Load load;
  for (int key = threadIdx.x; key < p.max_keys; key += blockDim.x) {
    float weight = 0;
    if (query < s.queries && key >= p.FirstKey(s, query) && key < p.EndKey(s, query)) {
      const char* q = s.Query(p.q, query, head);
      const char* k = p.Key(p.k, s, key, head / p.group);
      float score = 0;
      for (int i = 0; i < p.head_size; ++i) {
        score = fmaf(load(q, p.dtype, i), load(k, p.dtype, i), score);
      }
      score *= p.scale;
      if (p.softcap > 0) score = p.softcap * Tanh(__fdividef(score, p.softcap));
      weight = cuda::Exp2((score - s.Number(p.lse, query, head)) * kToLog2 -
                          p.Slope(s, head) * fabsf(static_cast<float>(query + s.shift - key)));
      if (IsDropped(p, RowKey(p, s, query, head), static_cast<uint32_t>(key))) weight = -weight;
    }
    Store(weight, p.probabilities.At(s.index, query, head), p.dtype, key);
  }
}

}  // namespace

cuda::Kernel<Params> AppendKernel() { return {"AppendTokens", AppendTokens}; }
cuda::Kernel<Params> MergeKernel() { return {"Merge", Merge}; }
cuda::Kernel<Params> ProbabilitiesKernel() { return {"Probabilities", Probabilities}; }

}  // namespace weft::attn::gpu
