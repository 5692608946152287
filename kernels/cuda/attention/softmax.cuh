// The arithmetic of attention. Every kernel and the merge use these functions and no others, which
// is why a row gets the same bits whichever way it is computed.
//
// Over some keys, a row has a reference m, a sum of the weights 2^(score - m), and for each channel
// a sum of weight times value. Scores are in units of log 2. A key that the row cannot see weighs
// exactly 0, and a tile or a piece of such keys changes no bit.
#pragma once

#include <cfloat>
#include <numbers>

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda::attention {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

// The reference before any key. It is finite, so that two of them can be subtracted.
inline constexpr float kNoReference = -FLT_MAX;

// The reference moves to a tile's largest score only if that is more than this above it. Weights
// stay below 2^8, and few tiles but a piece's first have to rescale the sums.
inline constexpr float kReferenceSlack = 8;

// Within an ulp, and 0 at infinity.
__device__ __forceinline__ float Reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Adds a piece to the total of the pieces before it.
class Fold {
 public:
  __device__ __forceinline__ Fold(float total_reference, float piece_reference)
      : reference_(fmaxf(total_reference, piece_reference)),
        total_weight_(Exp2(total_reference - reference_)),
        piece_weight_(Exp2(piece_reference - reference_)) {}

  __device__ __forceinline__ float reference() const { return reference_; }
  __device__ __forceinline__ float operator()(float total, float piece) const {
    return fmaf(total, total_weight_, piece * piece_weight_);
  }

 private:
  float reference_;
  float total_weight_;
  float piece_weight_;
};

// A sink joins a row's sum last, after all its pieces. If it weighs infinity, the output is 0.
__device__ __forceinline__ float WithSink(float sum, float reference, float sink) {
  return sum + Exp2(fmaf(sink, kLog2E, -reference));
}

// Two channels of the output. Adding 0 drops the sign of a zero, which folding can change.
template <typename Half>
__device__ __forceinline__ uint32_t Normalize(float first, float second, float sum) {
  const float inverse = __fdividef(1, sum);
  return Half::Pack(fmaf(first, inverse, 0), fmaf(second, inverse, 0));
}

// A lane's scores for 16 rows and one tile: an mma accumulator for each 8 keys.
using Scores = float[kTileKeys / 8][4];

// Each x becomes tanh(slope * x), within 2^-21: tanh.approx would be off by 2^-11, which the cap
// then multiplies. What is not finite becomes NaN, so that the cap hides no fault.
__device__ __forceinline__ void Cap(Scores& scores, float slope) {
  const float inward = 2 * kLog2E * slope;
#pragma unroll
  for (auto& octet : scores) {
#pragma unroll
    for (float& x : octet) x = fmaf(-2, Reciprocal(1 + Exp2(x * inward)), fmaf(x, 0, 1));
  }
}

// This lane's largest score on one side, in units of log 2.
template <int kGroups>
__device__ __forceinline__ float Largest(const float (&scores)[kGroups][4], int side, float scale) {
  float largest = fmaxf(scores[0][2 * side], scores[0][2 * side + 1]);
#pragma unroll
  for (int n = 1; n < kGroups; ++n) {
    largest = fmaxf(largest, fmaxf(scores[n][2 * side], scores[n][2 * side + 1]));
  }
  return largest * scale;
}

__device__ __forceinline__ bool MustMove(float reference, float largest) {
  return largest - reference > kReferenceSlack;
}

// A row's reference after a tile, from each lane's largest score. The whole warp calls this.
__device__ __forceinline__ float NextReference(float reference, float largest) {
  largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 1));
  largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 2));
  return MustMove(reference, largest) ? largest : reference;
}

__device__ __forceinline__ float Weight(float score, float scale, float reference) {
  return Exp2(fmaf(score, scale, -reference));
}

// A lane's share of 16 rows. In an accumulator, elements 0 and 1 belong to its upper row (side 0)
// and elements 2 and 3 to the row 8 below (side 1).
template <int kAccumulators>
struct RowSums {
  float reference[2] = {kNoReference, kNoReference};
  float sum[4] = {};  // An accumulator too: it is a channel whose values are all 1.
  float channels[kAccumulators][4] = {};

  // A row whose reference stays is multiplied by exactly 1.
  __device__ __forceinline__ void MoveReference(int side, float moved) {
    const float factor = Exp2(reference[side] - moved);
    reference[side] = moved;
    sum[2 * side] *= factor;
#pragma unroll
    for (auto& accumulator : channels) {
      accumulator[2 * side] *= factor;
      accumulator[2 * side + 1] *= factor;
    }
  }

  // Gives the weights of keys [16 * step, 16 * step + 16) as an mma operand, and adds them up.
  template <typename Half, int kGroups>
  __device__ __forceinline__ void Weigh(const float (&scores)[kGroups][4], int step, float scale,
                                        uint32_t (&weights)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int side = i % 2;
      const float* pair = &scores[2 * step + i / 2][2 * side];
      weights[i] = Half::Pack(Weight(pair[0], scale, reference[side]),
                              Weight(pair[1], scale, reference[side]));
    }
    Half::Mma(sum, weights, Half::kOnes, Half::kOnes);
  }

  // A total is put aside as vectors: the references and sums, then each accumulator.
  static constexpr int kVectors = 1 + kAccumulators;

  __device__ __forceinline__ void Save(float4* to, int stride) const {
    to[0] = {reference[0], reference[1], sum[0], sum[2]};
#pragma unroll
    for (int n = 0; n < kAccumulators; ++n) {
      to[(1 + n) * stride] = {channels[n][0], channels[n][1], channels[n][2], channels[n][3]};
    }
  }

  // Turns these sums of one piece into the total that includes it.
  __device__ __forceinline__ void FoldOnto(const float4* total, int stride) {
    const float4 header = total[0];
    const Fold upper(header.x, reference[0]);
    const Fold lower(header.y, reference[1]);
    reference[0] = upper.reference();
    reference[1] = lower.reference();
    sum[0] = upper(header.z, sum[0]);
    sum[2] = lower(header.w, sum[2]);
#pragma unroll
    for (int n = 0; n < kAccumulators; ++n) {
      const float4 earlier = total[(1 + n) * stride];
      channels[n][0] = upper(earlier.x, channels[n][0]);
      channels[n][1] = upper(earlier.y, channels[n][1]);
      channels[n][2] = lower(earlier.z, channels[n][2]);
      channels[n][3] = lower(earlier.w, channels[n][3]);
    }
  }
};

}  // namespace weft::cuda::attention
