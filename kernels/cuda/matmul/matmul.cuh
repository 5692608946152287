// out = epilogue(in * matrix), on tensor cores.
//
// Layout: layout.h for the weights, stage_loader.cuh for shared memory. Weights are always the
// 16x16 operand of mma.m16n8k16, and 8 tokens the other, so a small batch wastes little.
//
// Order of summation: the rows are cut into the matrix's pieces. A piece is summed from zero, two
// mma steps for each unit in turn, and the pieces are folded left to right. Either a block walks
// all the pieces, or each piece has a block of its own and the last to finish folds them. Every
// tile and both ways give the same bits.
#pragma once

#include <cstdint>
#include <utility>

#include "kernels/check.h"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/dequantize.cuh"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/stage_loader.cuh"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {

// A lane's share of its warp's tile: [strip][8 tokens][16 columns], then an mma's four results.
template <Tile kTile>
struct Sums {
  static constexpr int kOctets = kTile.warp_tokens / kMmaTokens;
  float values[kTile.warp_strips][kOctets][2][4] = {};

  // Calls `visit(slot, token, a, b, c, d)` for each strip and token of the lane, with the sums of
  // its four columns. `token` counts from the lane's first.
  template <typename Visit>
  __device__ __forceinline__ void ForEachToken(const Visit& visit) {
#pragma unroll
    for (int slot = 0; slot < kTile.warp_strips * kOctets * 2; ++slot) {
      const int octet = slot / 2 % kOctets;
      const int odd = slot % 2;
      auto& v = values[slot / 2 / kOctets][octet];
      visit(slot, octet * kMmaTokens + odd, v[0][odd], v[0][2 + odd], v[1][odd], v[1][2 + odd]);
    }
  }
};

// The one way in which a piece joins the total of those before it.
__device__ __forceinline__ void Fold(float& total, float piece) { total += piece; }

template <Tile kTile>
__device__ __forceinline__ void FoldAndClear(Sums<kTile>& total, Sums<kTile>& piece) {
#pragma unroll
  for (int strip = 0; strip < kTile.warp_strips; ++strip) {
#pragma unroll
    for (int i = 0; i < Sums<kTile>::kOctets * 8; ++i) {
      Fold(total.values[strip][i / 8][i / 4 % 2][i % 4],
           piece.values[strip][i / 8][i / 4 % 2][i % 4]);
    }
  }
  piece = {};
}

// Multiplies the stages as they arrive, and follows the groups of its strips.
template <typename Half, int kBits, Tile kTile>
class StageMultiplier {
  using Layout = StageLayout<kBits, kTile>;

 public:
  __device__ StageMultiplier(const PackedMatrix& matrix, const Place<kTile>& place, int first_unit)
      : weights_at_(Layout::Weights(place.strip_in_block, 0) + place.lane * kVectorBytes),
        scales_at_(Layout::Scales(place.strip_in_block, 0) + place.lane / 4 * kVectorBytes),
        group_units_(matrix.group_units) {
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      inputs_at_[odd] = Layout::Inputs(place.token_in_block + place.lane / 4, odd) +
                        place.lane % 4 * kVectorBytes;
    }
    if constexpr (kBits != kDenseBits) {
      const int group = first_unit / group_units_;
      next_group_unit_ = (group + 1) * group_units_ - first_unit;
#pragma unroll
      for (int i = 0; i < kTile.warp_strips; ++i) {
        const uint32_t* words =
            matrix.scales + (place.StripToRead(matrix, i) * matrix.groups + group) * kStripColumns;
        const uint4 vector = reinterpret_cast<const uint4*>(words)[place.lane / 4];
        group_[i][0] = vector.x, group_[i][1] = vector.y;
        group_[i][2] = vector.z, group_[i][3] = vector.w;
      }
    }
  }

  __device__ void Multiply(uint32_t stage, Sums<kTile>& sums) {
#pragma unroll
    for (int unit = 0; unit < kTile.stage_units; ++unit) {
      uint32_t operands[kTile.warp_strips][2][2][4];  // [strip][step][16 columns]
      LoadOperands(stage, unit, operands);
#pragma unroll
      for (int octet = 0; octet < Sums<kTile>::kOctets; ++octet) {
        uint32_t inputs[4];
        LoadShared(inputs,
                   stage + inputs_at_[unit % 2] + Layout::Inputs(octet * kMmaTokens, unit / 2 * 2));
#pragma unroll
        for (int step = 0; step < 2; ++step) {
#pragma unroll
          for (int i = 0; i < kTile.warp_strips * 2; ++i) {
            Half::Mma(sums.values[i / 2][octet][i % 2], operands[i / 2][step][i % 2],
                      inputs[2 * step], inputs[2 * step + 1]);
          }
        }
      }
    }
    next_group_unit_ -= kTile.stage_units;
  }

 private:
  __device__ void LoadOperands(uint32_t stage, int unit,
                               uint32_t (&operands)[kTile.warp_strips][2][2][4]) {
    const bool opens_group = kBits != kDenseBits && unit == next_group_unit_;
    if (opens_group) next_group_unit_ += group_units_;
#pragma unroll
    for (int i = 0; i < kTile.warp_strips; ++i) {
      const int index = i * kTile.stage_units + unit;
      if constexpr (kBits != kDenseBits) {
        LoadSharedIf(opens_group, group_[i], stage + scales_at_ + index * Layout::kGroupBytes);
      }
      uint32_t words[kBits];
#pragma unroll
      for (int vector = 0; vector < kBits / 4; ++vector) {
        LoadShared(words + 4 * vector,
                   stage + weights_at_ + index * Layout::kUnitBytes + vector * kWarpBytes);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        WeightOperand<Half, kBits>(words, group_[i], j % 2, j / 2, operands[i][j / 2][j % 2]);
      }
    }
  }

  int inputs_at_[2];  // For even and odd units.
  int weights_at_;
  int scales_at_;
  int group_units_;
  int next_group_unit_ = 0;  // Counted from the start of the coming stage.
  uint32_t group_[kTile.warp_strips][4] = {};
};

// The sums over this block's pieces.
template <typename Half, int kBits, Tile kTile>
__device__ __forceinline__ Sums<kTile> SumPieces(const MatmulParams& params,
                                                 const Place<kTile>& place, uint32_t shared) {
  constexpr int kStageBytes = StageLayout<kBits, kTile>::kBytes;
  constexpr int kAhead = kTile.stages - 1;
  const PackedMatrix& matrix = params.matrix;
  const int first_unit = blockIdx.z * matrix.piece_units;
  const int units =
      gridDim.z == 1 ? matrix.units : min(matrix.piece_units, matrix.units - first_unit);
  const int stages = units / kTile.stage_units;

  // The first weights are on their way while the kernel that makes the inputs still runs.
  StageLoader<kBits, kTile> loader(params, place, first_unit);
  StageMultiplier<Half, kBits, kTile> multiplier(matrix, place, first_unit);
#pragma unroll 1
  for (int i = 0; i < min(kAhead, stages); ++i) loader.LoadWeights(shared + i * kStageBytes);
  AwaitEarlierKernels();
  LetNextKernelStart();
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i) {
    if (i < stages) loader.LoadInputs(shared + i * kStageBytes);
    CommitCopies();
  }

  Sums<kTile> total;
  Sums<kTile> piece;
  uint32_t full = shared;
  uint32_t empty = shared + kAhead * kStageBytes;
  for (int left = stages; left > 0;) {
    const int left_after_piece = max(0, left - matrix.piece_units / kTile.stage_units);
#pragma unroll 1
    for (; left > left_after_piece; --left) {
      AwaitCopies<kAhead - 1>();
      __syncthreads();
      if (left > kAhead) {
        loader.LoadWeights(empty);
        loader.LoadInputs(empty);
      }
      CommitCopies();
      multiplier.Multiply(full, piece);
      empty = full;
      full = full == shared + kAhead * kStageBytes ? shared : full + kStageBytes;
    }
    if constexpr (!kTile.walks) return piece;
    FoldAndClear(total, piece);
  }
  return total;
}

// Hands this block's piece in. For the last block of a tile to do so, returns true and leaves the
// total of all the pieces in `sums`.
template <Tile kTile>
__device__ __forceinline__ bool FoldAcrossBlocks(const MatmulParams& params,
                                                 const Place<kTile>& place, Sums<kTile>& sums) {
  constexpr int kSlots = kTile.warp_strips * Sums<kTile>::kOctets * 2;
  constexpr int kPieceVectors = kSlots * kTile.threads();
  constexpr int kPiecesAtOnce = kSlots < 16 ? 16 / kSlots : 1;
  const int pieces = gridDim.z;
  const int tile = blockIdx.y * gridDim.x + blockIdx.x;
  const int tokens = params.in.rows - place.block_token - place.token_in_block - place.lane % 4 * 2;
  float4* vectors = reinterpret_cast<float4*>(params.piece_sums) +
                    static_cast<size_t>(tile) * pieces * kPieceVectors + threadIdx.x;

  sums.ForEachToken([&](int slot, int token, float a, float b, float c, float d) {
    if (token < tokens) vectors[blockIdx.z * kPieceVectors + slot * kTile.threads()] = {a, b, c, d};
  });
  __syncthreads();
  const bool last = threadIdx.x == 0 && ArriveAndWrap(params.arrivals + tile, pieces) == pieces - 1;
  if (!__syncthreads_or(last)) return false;

  sums = {};
#pragma unroll 1
  for (int first = 0; first < pieces; first += kPiecesAtOnce) {
    float4 loaded[kPiecesAtOnce][kSlots];
#pragma unroll
    for (int i = 0; i < kPiecesAtOnce; ++i) {
      sums.ForEachToken([&](int slot, int token, auto...) {
        // Adding zero changes nothing, since a total that began at +0 is never -0.
        loaded[i][slot] =
            token < tokens && first + i < pieces
                ? __ldcg(vectors + (first + i) * kPieceVectors + slot * kTile.threads())
                : float4{};
      });
    }
#pragma unroll
    for (int i = 0; i < kPiecesAtOnce; ++i) {
      sums.ForEachToken([&](int slot, int, float& a, float& b, float& c, float& d) {
        const float4& piece = loaded[i][slot];
        Fold(a, piece.x), Fold(b, piece.y), Fold(c, piece.z), Fold(d, piece.w);
      });
    }
  }
  return true;
}

template <typename Half, int kBits, Tile kTile>
__device__ __forceinline__ void RunMatmulBlock(const MatmulParams& params) {
  extern __shared__ __align__(128) float shared[];
  const Place<kTile> place;
  Sums<kTile> sums = SumPieces<Half, kBits>(params, place, SharedAddress(shared));
  if (kTile.walks && gridDim.z > 1) {
    if (!FoldAcrossBlocks(params, place, sums)) return;
  } else {
    __syncthreads();
  }

  float* warp_sums = shared + place.warp * kTile.warp_tokens * kSumsStride;
  float* lane_sums = warp_sums + place.lane % 4 * 2 * kSumsStride + place.lane / 4;
#pragma unroll 1
  for (int strip = 0; strip < kTile.warp_strips; ++strip) {
    __syncwarp();
    sums.ForEachToken([&](int slot, int token, float a, float b, float c, float d) {
      if (slot / 2 / Sums<kTile>::kOctets != strip) return;
      float* row = lane_sums + token * kSumsStride;
      row[0] = a, row[8] = b, row[16] = c, row[24] = d;
    });
    __syncwarp();
    WriteStrip<Half, kTile.warp_tokens>(params.epilogue, params.matrix.factor, warp_sums,
                                        place.strip + strip,
                                        place.block_token + place.token_in_block);
  }
}

template <int kBits, int kIndex>
inline constexpr Tile kTileAt = TilesFor(kBits)[kIndex];

template <typename Half, int kBits, int kIndex>
__global__ void __launch_bounds__(kTileAt<kBits, kIndex>.threads())
    MultiplyTile(const __grid_constant__ MatmulParams params) {
  static_assert(kTileAt<kBits, kIndex>.shared_bytes(kBits) <= 99 * 1024, "The limit of sm_86");
  RunMatmulBlock<Half, kBits, kTileAt<kBits, kIndex>>(params);
}

template <typename Half, int... kIndices>
Kernel<MatmulParams> SelectMatmul(int bits, int tile, std::integer_sequence<int, kIndices...>) {
  using Functions = std::array<void (*)(MatmulParams), kTileCount>;
  if (bits == 4) return {"4-bit matmul", Functions{MultiplyTile<Half, 4, kIndices>...}[tile]};
  if (bits == 8) return {"8-bit matmul", Functions{MultiplyTile<Half, 8, kIndices>...}[tile]};
  WEFT_CHECK(bits == kDenseBits);
  return {"dense matmul", Functions{MultiplyTile<Half, kDenseBits, kIndices>...}[tile]};
}

}  // namespace weft::cuda
