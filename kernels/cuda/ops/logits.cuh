// A row of logits as a block of kMostBlockThreads passes over it.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/batch.h"
#include "kernels/cuda/ops/block.cuh"
#include "kernels/cuda/ops/kernels.h"

namespace weft::cuda {

inline constexpr int kRowWarps = kMostBlockThreads / kWarpSize;
static_assert(kRowWarps == kWarpSize, "A lane stands for each warp");

// Keys rise as logits do, and equal logits have equal keys.
__device__ __forceinline__ uint32_t KeyOf(float logit) {
  const uint32_t bits = __float_as_uint(logit + 0.0f);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

__device__ __forceinline__ float LogitOf(uint32_t key) {
  return __uint_as_float(key >> 31 ? key & 0x7FFFFFFFu : ~key);
}

// Ranks rise with the logit, and among equal logits as the id falls. No token has rank 0.
using Rank = uint64_t;
__device__ __forceinline__ Rank RankOf(float logit, int token) {
  return Rank{KeyOf(logit)} << 32 | ~static_cast<uint32_t>(token);
}
__device__ __forceinline__ int TokenAt(Rank rank) { return ~static_cast<uint32_t>(rank); }
__device__ __forceinline__ float LogitAt(Rank rank) { return LogitOf(rank >> 32); }

// Zero for the largest logit itself, even if that is infinite.
__device__ __forceinline__ float Below(float largest, float logit) {
  return logit == largest ? 0 : logit - largest;
}

struct TokenRange {
  int begin = 0;
  int end = 0;

  // A pass gives each warp one of these consecutive parts.
  __device__ TokenRange Part(int warp) const {
    const int size = CeilDiv(end - begin, kRowWarps);
    return {min(end, begin + warp * size), min(end, begin + (warp + 1) * size)};
  }
};

// The mask and the penalties are applied as logits are read, so that the raw ones remain for
// logprobs.
struct Logits {
  const float* values = nullptr;
  int count = 0;
  const uint32_t* uses = nullptr;  // Null for no penalties.
  Sampling sampling;
  const uint32_t* mask = nullptr;  // Null to allow every token.

  __device__ TokenRange all() const { return {0, count}; }
  // A NaN reads as -infinity.
  __device__ float Raw(int token) const { return fmaxf(values[token], -INFINITY); }

  // Calls `visit(logit, token)` for this thread's tokens of the range, by rising id.
  template <typename Visit>
  __device__ __forceinline__ void ForEach(TokenRange range, const Visit& visit) const {
    constexpr int kAtOnce = 16;
    const TokenRange part = range.Part(Warp());
    int token = part.begin + Lane();
    if (uses == nullptr && mask == nullptr) {
#pragma unroll 1
      for (; token + (kAtOnce - 1) * kWarpSize < part.end; token += kAtOnce * kWarpSize) {
        float logits[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) logits[i] = Raw(token + i * kWarpSize);
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) visit(logits[i], token + i * kWarpSize);
      }
    }
    constexpr int kFew = 4;
#pragma unroll 1
    for (; token < part.end; token += kFew * kWarpSize) {
      float logits[kFew];
      uint32_t used[kFew];
#pragma unroll
      for (int i = 0; i < kFew; ++i) {
        const int at = token + i * kWarpSize;
        logits[i] = at < part.end ? Masked(at) : 0;
        used[i] = at < part.end && uses != nullptr ? uses[at] : 0;
      }
#pragma unroll
      for (int i = 0; i < kFew; ++i) {
        const int at = token + i * kWarpSize;
        if (at < part.end) visit(used[i] == 0 ? logits[i] : Penalized(logits[i], used[i]), at);
      }
    }
  }

  // What this thread sees of the row.
  struct Survey {
    Rank best = 0;  // 0 if it has no token.
    bool finite = true;
  };

  __device__ Survey Scan() const {
    const TokenRange part = all().Part(Warp());
    int best_token = part.begin + Lane();
    if (best_token >= part.end) return {};
    float best = -INFINITY;
    float worst = INFINITY;
    ForEach(all(), [&](float logit, int token) {
      if (logit > best) best = logit, best_token = token;
      worst = fminf(worst, logit);
    });
    return {RankOf(best, best_token), worst > -INFINITY && best < INFINITY};
  }

 private:
  __device__ float Masked(int token) const {
    const float logit = Raw(token);
    return mask == nullptr || (mask[token >> 5] >> (token & 31) & 1) != 0 ? logit : -INFINITY;
  }

  __device__ float Penalized(float logit, uint32_t used) const {
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    const float times = static_cast<float>(used / 2);
    if (times > 0) logit -= times * sampling.frequency_penalty + sampling.presence_penalty;
    return fmaxf(logit, -INFINITY);
  }
};

}  // namespace weft::cuda
