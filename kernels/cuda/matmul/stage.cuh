// One stage of a matmul's pipeline in shared memory, and the parts that both kernels use on it.
//
// A stage is, in bytes:
//   inputs   [pairs of units][tokens][128], in wgmma's 128-byte swizzle, which also lets ldmatrix
//            read eight tokens from different banks
//   weights  [strips][units], as in device memory
//   scales   [strips][units][128], filled only for a unit that opens a group
#pragma once

#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {

inline constexpr int kVectorBytes = 16;
inline constexpr int kWarpBytes = kWarpSize * kVectorBytes;

template <Tile kTile>
struct StageLayout {
  static_assert(kTile.stage_units % 2 == 0 && kUnitMultiple % kTile.stage_units == 0);
  static constexpr int kUnitVectors = kUnitRows / kVectorInputs;
  static constexpr int kRowBytes = 2 * kUnitVectors * kVectorBytes;
  static constexpr int kUnitBytes = UnitWords(kTile.bits()) * 4;
  static constexpr int kGroupBytes = kStripColumns * 4;

  static __device__ constexpr int Inputs(int token, int vector) {
    return (vector / 8 * kTile.tokens + token) * kRowBytes + (vector ^ token) % 8 * kVectorBytes;
  }
  static __device__ constexpr int Weights(int strip) {
    return kTile.input_bytes() + strip * kTile.strip_bytes();
  }
  static __device__ constexpr int Scales(int strip) {
    return Weights(kTile.strips) + strip * kTile.stage_units * kGroupBytes;
  }
};

// A block calls this first, and ends at once if it has none. Only an earlier kernel can say which
// expert a block has, so here even the weights must wait for it.
__device__ __forceinline__ bool BlockHasRows(const MatmulParams& params) {
  if (params.runs == nullptr) return true;
  AwaitEarlierKernels();
  return params.runs[blockIdx.x].rows > 0;
}

// What a thread works on.
struct Share {
  int lane;
  int strip_in_tile;
  int strip;
  // Among those of all experts. A strip past the matrix's edge repeats the last one, and is not
  // written.
  size_t strip_to_read;
  int first_token;
  int tokens;
  int first_unit;
  int units;
};

template <Tile kTile>
__device__ __forceinline__ Share ShareOf(const MatmulParams& params, int strip_in_tile) {
  const PackedMatrix& matrix = params.matrix;
  const int first_row = blockIdx.x * kTile.tokens;
  RowRun run{first_row, min(kTile.tokens, params.in.rows - first_row)};
  if (params.runs != nullptr) run = params.runs[blockIdx.x];
  Share share;
  share.lane = threadIdx.x % kWarpSize;
  share.strip_in_tile = strip_in_tile;
  share.strip = blockIdx.y * kTile.strips + strip_in_tile;
  share.strip_to_read =
      static_cast<uint32_t>(run.expert * matrix.strips + min(share.strip, matrix.strips - 1));
  share.first_token = run.first;
  share.tokens = run.rows;
  const bool split = kTile.narrow() && gridDim.z > 1;
  share.first_unit = split ? blockIdx.z * matrix.piece_units : 0;
  share.units = split ? min(matrix.piece_units, matrix.units - share.first_unit) : matrix.units;
  return share;
}

// kThreads threads copy a stage's inputs together. What lies past the block's last input or the
// last token is zero.
template <Tile kTile, int kThreads>
class InputLoader {
  using Layout = StageLayout<kTile>;
  static constexpr int kTokenThreads = kTile.stage_units * Layout::kUnitVectors;
  static constexpr int kTokensAtOnce = kThreads / kTokenThreads;

 public:
  __device__ InputLoader(const Tensor& in, const Share& share, unsigned thread)
      : token_(thread / kTokenThreads) {
    const int vector = thread % kTokenThreads;
    const int row = share.first_unit * kUnitRows + vector * kVectorInputs;
    from_ = static_cast<const uint16_t*>(in.data) + (share.first_token + token_) * in.stride + row;
    to_ = Layout::Inputs(token_, vector);
    stride_ = kTokensAtOnce * in.stride;
    inputs_left_ = min(in.columns, (share.first_unit + share.units) * kUnitRows) - row;
    tokens_left_ = share.tokens - token_;
  }

  __device__ void Load(uint32_t stage) const {
    const int tokens = inputs_left_ > 0 ? tokens_left_ : 0;
    const uint16_t* from = from_;
#pragma unroll
    for (int token = 0; token < kTile.tokens; token += kTokensAtOnce, from += stride_) {
      if (token + kTokensAtOnce > kTile.tokens && token + token_ >= kTile.tokens) break;
      const uint32_t to = (to_ ^ token % 8 * kVectorBytes) + token * Layout::kRowBytes;
      CopyAsyncOrZero(stage + to, from, token < tokens);
    }
  }

  __device__ void Advance(int stages) {
    from_ += stages * kTile.stage_units * kUnitRows;
    inputs_left_ -= stages * kTile.stage_units * kUnitRows;
  }

 private:
  int token_;
  const uint16_t* from_;
  int to_;
  int64_t stride_;
  int inputs_left_;
  int tokens_left_;
};

}  // namespace weft::cuda
