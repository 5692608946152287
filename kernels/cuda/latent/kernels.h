// The kernels of latent attention, in the absorbed form. In order:
//
//  1. Prepare appends each token's normed latent and rotated key, and rotates the queries.
//  2. Expand takes the queries' other channels back through the keys' expansion.
//  3. Attend treats the result as ordinary attention with one key/value head, whose value is the
//     first kLatent channels of its key.
//  4. Expand takes each weighted sum of latents through the values' expansion.
//
// Cache. A layer's part of a page is [kPageTokens][kLatent + kRotated] 16-bit values. The two
// channels of a rotated pair lie side by side whatever the style.
//
// Rows. Between the kernels, each head of each token has a row of that same layout. It holds the
// query, until Attend writes the weighted sum over it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/context.h"
#include "kernels/tensor.h"

namespace weft::cuda::latent {

inline constexpr int kLatent = 512;
inline constexpr int kRotated = 64;
inline constexpr int kRowChannels = kLatent + kRotated;
inline constexpr int kRowBytes = 2 * kRowChannels;
static_assert(kRowChannels == attention::kLatentHeadSize);

// Some channels of each head of each token. Strides are in elements, and multiples of 8.
struct HeadsView {
  uint16_t* data = nullptr;
  int64_t token_stride = 0;
  int head_stride = 0;

  constexpr uint16_t* at(int token, int head) const {
    return data + token * token_stride + ptrdiff_t{head} * head_stride;
  }
  constexpr HeadsView From(int head, int channel = 0) const {
    return {at(0, head) + channel, token_stride, head_stride};
  }
};

struct PrepareParams {
  attention::Params attention;  // Its cache, pages, rotary table and key_norm; `group` heads.
  HeadsView queries;            // The channels to rotate,
  HeadsView rotated;            // and where they go.
  const float* latents = nullptr;
  int64_t latents_stride = 0;
};

// The grid is [tokens][heads / kPrepareHeads, and one more if the launch appends].
inline constexpr int kPrepareThreads = 128;
inline constexpr int kPrepareHeads = kPrepareThreads / (kRotated / 8);
Kernel<PrepareParams> PrepareKernel(DType dtype);

// A matrix for each head, as [head][outputs / 16][inputs / 16][lane] of four pairs. Those are the B
// operands of two mma, for 8 outputs each.
struct HeadMatrices {
  const uint32_t* words = nullptr;
  int inputs = 0;
  int outputs = 0;

  constexpr HeadMatrices From(int head) const {
    return {words + int64_t{head} * inputs * outputs / 2, inputs, outputs};
  }
};

struct ExpandParams {
  HeadMatrices matrices;
  HeadsView in;
  HeadsView out;
  int tokens = 0;
  const float* gains = nullptr;  // [position], or null.
  const attention::TokenPlace* places = nullptr;
};

// The grid is [outputs / kExpandOutputs][tokens / kExpandTokens][heads].
inline constexpr int kExpandThreads = 128;
inline constexpr int kExpandOutputs = 64;
inline constexpr int kExpandTokens = 64;
inline constexpr int kMostExpandInputs = 512;
// Shared memory holds the block's tokens, in sixteens. The padding keeps eight rows in eight banks.
constexpr int ExpandRowBytes(int inputs) { return 2 * inputs + 16; }
Kernel<ExpandParams> ExpandKernel(DType dtype);

// Blocks take work as in attention::AttendKernel. Params::qkv and Params::out are both the rows.
inline constexpr int kAttendThreads = 256;
inline constexpr int kTileKeys = 32;
// Two tiles of keys, each warp's share of the scores, and the task.
inline constexpr int kAttendSharedBytes =
    2 * kTileKeys * kRowBytes + kAttendThreads / 32 * 16 * kTileKeys * int{sizeof(float)} +
    int{sizeof(attention::Task)};
static_assert(kAttendSharedBytes <= 99 * 1024, "sm_86 and sm_89 allow no more");
Kernel<attention::Params> AttendKernel(DType dtype);

}  // namespace weft::cuda::latent
