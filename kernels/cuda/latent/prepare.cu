// Rotates the queries' last channels, and appends the step's tokens to the cache.
//
// As in attention/append.cuh, cached values are always finite. A token with a channel that is not
// gets a latent of zeros, and NaNs in the rotated channels, which only the scores read.
//
// Order of summation: a lane adds the squares of its channels in order, and the lanes meet in a
// tree.
#include <cmath>

#include "kernels/cuda/attention/append.cuh"
#include "kernels/cuda/attention/rotary.cuh"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"
#include "kernels/cuda/latent/kernels.h"

namespace weft::cuda::latent {
namespace {

using attention::RotaryView;
using attention::TokenPlace;

// Eight threads take a head.
template <typename Half>
__device__ __forceinline__ void RotateQueries(const PrepareParams& params, int token,
                                              int position) {
  const RotaryView& rotary = params.attention.rotary;
  const int head = blockIdx.y * kPrepareHeads + threadIdx.x / 8;
  const int quad = threadIdx.x % 8;
  if (head >= params.attention.group) return;
  attention::RotaryQuad query;
  query.LoadAngles(rotary, position, quad);
  query.LoadChannels(rotary, params.queries.at(token, head), quad);
  if (rotary.query_gains != nullptr) query.Amplify(__ldg(rotary.query_gains + position));
  reinterpret_cast<uint4*>(params.rotated.at(token, head))[quad] = query.Rotated<Half>();
}

// A lane takes one pair.
template <typename Half>
__device__ __forceinline__ uint32_t RotateKey(const RotaryView& rotary, int position,
                                              const float* key, int pair) {
  const bool turns = pair < rotary.pairs;
  const bool apart = turns && rotary.halves;
  const float x = key[apart ? pair : 2 * pair];
  const float y = key[apart ? pair + rotary.pairs : 2 * pair + 1];
  const auto* angles =
      reinterpret_cast<const float2*>(rotary.table) + int64_t{position} * 4 * rotary.quads();
  const float2 angle = turns ? __ldg(angles + pair) : float2{1, 0};
  return PackSaturated<Half>(fmaf(x, angle.x, -(y * angle.y)), fmaf(y, angle.x, x * angle.y));
}

// One warp calls this. A lane takes every 32nd pair of channels.
template <typename Half>
__device__ __forceinline__ void Append(const PrepareParams& params, int token, TokenPlace place) {
  constexpr int kPairs = kLatent / 2 / kWarpSize;
  static_assert(kRotated == 2 * kWarpSize);
  const int lane = threadIdx.x;
  const float* row = params.latents + token * params.latents_stride;
  const attention::HeadNorm& norm = params.attention.key_norm;
  float2 latent[kPairs];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const float* pair = row + 2 * (i * kWarpSize + lane);
    latent[i] = {pair[0], pair[1]};
    squares = fmaf(latent[i].y, latent[i].y, fmaf(latent[i].x, latent[i].x, squares));
  }
  const float factor =
      attention::InverseRms(attention::SumOverLanes<kWarpSize>(squares), kLatent, norm.epsilon);

  const uint32_t key =
      RotateKey<Half>(params.attention.rotary, place.position, row + kLatent, lane);
  uint32_t normed[kPairs];
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const float2 scale = __ldg(reinterpret_cast<const float2*>(norm.scale) + i * kWarpSize + lane);
    normed[i] = PackSaturated<Half>(latent[i].x * factor * scale.x, latent[i].y * factor * scale.y);
  }
  bool finite = attention::AreFinite<Half>({key, 0, 0, 0});
#pragma unroll
  for (int i = 0; i < kPairs; i += 4) {
    finite &= attention::AreFinite<Half>({normed[i], normed[i + 1], normed[i + 2], normed[i + 3]});
  }

  const uint32_t page = params.attention.pages[place.entry];
  char* sheet = params.attention.cache + uint64_t{page} * params.attention.page_bytes;
  auto* to = reinterpret_cast<uint32_t*>(sheet + place.position % kPageTokens * kRowBytes) + lane;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) to[i * kWarpSize] = finite ? normed[i] : 0;
  to[kLatent / 2] = finite ? key : Half::Pack(NAN, NAN);
}

template <typename Half>
__global__ void __launch_bounds__(kPrepareThreads) PrepareLatents(const PrepareParams params) {
  LetNextKernelStart();
  const int token = blockIdx.x;
  const TokenPlace place = params.attention.places[token];
  AwaitEarlierKernels();
  if (blockIdx.y * kPrepareHeads < params.attention.group) {
    RotateQueries<Half>(params, token, place.position);
  } else if (threadIdx.x < kWarpSize && place.entry != kNone) {
    Append<Half>(params, token, place);
  }
}

}  // namespace

Kernel<PrepareParams> PrepareKernel(DType dtype) {
  return {"PrepareLatents", dtype == DType::kF16 ? PrepareLatents<F16> : PrepareLatents<BF16>};
}

}  // namespace weft::cuda::latent
