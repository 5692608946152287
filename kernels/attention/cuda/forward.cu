// The forward pass, in serving's two shapes and from its tile code (kernels/cuda/attention).
//
// A block takes a tile of rows, and adds tiles of 64 keys from left to right into one online
// softmax. With splits it takes a run of those tiles and leaves a partial, for Merge to fold.
// Options are branches that the whole block takes alike, and not instantiations.
#include <cmath>

#include "kernels/attention/cuda/kernels.h"
#include "kernels/attention/cuda/tiles.cuh"
#include "kernels/attention/dropout.h"
#include "kernels/cuda/attention/ring.cuh"

namespace weft::attn::gpu {
namespace {

using cuda::attention::FragmentSums;
using cuda::attention::Scores;
using cuda::attention::Sheet;

template <typename S>
constexpr int kTilesBytes = S::kRows * S::kRowBytes + 2 * S::kStages * S::kTileBytes;

// An mma operand for each 16 keys and 16 rows.
template <typename S>
using Weights = uint32_t[kTileKeys / 16][S::kRowFragments][4];

// Calls body(score, its column) for a lane's scores in one row.
template <typename Body>
__device__ __forceinline__ void ForEachScore(Scores& scores, int side, Body body) {
#pragma unroll
  for (int i = 0; i < kTileKeys / 4; ++i)
    body(scores[i / 2][2 * side + i % 2], LaneColumn(i / 2, i));
}

// From dot products to scores in units of log 2.
template <typename S>
__device__ __forceinline__ void Reshape(const Params& p, const Work& work, int key,
                                        Scores (&scores)[S::kRowFragments]) {
  if (p.softcap > 0) {
    const float inward = __fdividef(p.scale, p.softcap);
#pragma unroll
    for (int i = 0; i < 2 * S::kRowFragments; ++i) {
      ForEachScore(scores[i / 2], i % 2, [&](float& score, int) { score = Tanh(score * inward); });
    }
  }
  const float factor = (p.softcap > 0 ? p.softcap : p.scale) * kToLog2;
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    const QueryRow row = RowOf(p, work, LaneRow<S>(i / 2, i % 2));
    const float slope = p.Slope(work.sequence, row.head);
    const int position = row.query + work.sequence.shift - key;
    ForEachScore(scores[i / 2], i % 2, [&](float& score, int column) {
      score = fmaf(score, factor, -slope * fabsf(static_cast<float>(position - column)));
    });
  }
}

template <typename S>
__device__ __forceinline__ void Mask(const Params& p, const Work& work, int key,
                                     Scores (&scores)[S::kRowFragments]) {
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    const int query = RowOf(p, work, LaneRow<S>(i / 2, i % 2)).query;
    const int first = p.FirstKey(work.sequence, query);
    const uint32_t seen = p.EndKey(work.sequence, query) - first;
    ForEachScore(scores[i / 2], i % 2, [&](float& score, int column) {
      if (static_cast<uint32_t>(key - first + column) >= seen) score = -INFINITY;
    });
  }
}

// Serving adds up the weights after rounding them. The log-sum-exp needs them before, so here each
// lane adds up its own.
template <typename Half, typename S>
__device__ __forceinline__ void Weigh(const Scores (&scores)[S::kRowFragments], float scale,
                                      FragmentSums<S> (&sums)[S::kRowFragments],
                                      Weights<S>& weights) {
#pragma unroll
  for (int n = 0; n < kTileKeys / 8; ++n) {
#pragma unroll
    for (int i = 0; i < 2 * S::kRowFragments; ++i) {
      const int m = i / 2;
      const int side = i % 2;
      const float* pair = &scores[m][n][2 * side];
      const float first = cuda::Exp2(fmaf(pair[0], scale, -sums[m].reference[side]));
      const float second = cuda::Exp2(fmaf(pair[1], scale, -sums[m].reference[side]));
      sums[m].sum[2 * side] += first + second;
      weights[n / 2][m][n % 2 * 2 + side] = Half::Pack(first, second);
    }
  }
}

template <typename S>
__device__ __forceinline__ void Drop(const Params& p, const Work& work, int key,
                                     Weights<S>& weights) {
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    const QueryRow row = RowOf(p, work, LaneRow<S>(i / 2, i % 2));
    const uint64_t row_key = RowKey(p, work.sequence, row.query, row.head);
    // A rolled loop keeps the generator small, and its registers few.
    uint32_t dropped = 0;
#pragma unroll 1
    for (int bit = 0; bit < kTileKeys / 4; ++bit) {
      const uint32_t column = key + LaneColumn(bit / 2, bit);
      dropped |= uint32_t{IsDropped(p, row_key, column)} << bit;
    }
#pragma unroll
    for (int n = 0; n < kTileKeys / 8; ++n) {
      uint32_t& pair = weights[n / 2][i / 2][n % 2 * 2 + i % 2];
      if (dropped >> 2 * n & 1) pair &= 0xFFFF0000;
      if (dropped >> 2 * n & 2) pair &= 0x0000FFFF;
    }
  }
}

// The work's keys and values, as the Source of a CopyRing.
template <typename S>
struct StridedTiles {
  __device__ __forceinline__ auto Plan(Sheet sheet, int key, int /*slab*/) const {
    return [this, sheet, key](char* tile) {
      if (key >= work.end_column) return;
      CopyKeys<S, kTileKeys>(p, sheet == Sheet::kKeys ? p.k : p.v, work, key, work.first_column,
                             work.end_column, tile);
    };
  }
  __device__ __forceinline__ void Unpack(int /*key*/, char* /*tile*/) const {}

  const Params& p;
  const Work& work;
};

template <typename Half, typename S>
__device__ __forceinline__ void Walk(const Params& p, const Work& work, char* shared,
                                     FragmentSums<S> (&sums)[S::kRowFragments]) {
  int key = work.first_column & -kTileKeys;
  CopyQueries<S>(p, p.q, work, shared);
  cuda::attention::CopyRing<S, StridedTiles<S>> ring(shared, {p, work}, key);
  const float scale = p.reshapes ? 1 : p.scale * kToLog2;
  for (; key < work.end_column; key += kTileKeys) {
    Scores scores[S::kRowFragments] = {};
    cuda::attention::MultiplyKeys<Half, S>(cuda::SharedAddress(shared), ring.TakeKeys(key), scores);
    const uint32_t values = ring.TakeValues(key);
    if (p.reshapes) Reshape<S>(p, work, key, scores);
    if (work.NeedsMask(key, kTileKeys)) Mask<S>(p, work, key, scores);
    cuda::attention::MoveReferences<S>(scores, scale, sums);
    Weights<S> weights;
    Weigh<Half, S>(scores, scale, sums, weights);
    if (p.drop_below > 0) Drop<S>(p, work, key, weights);
#pragma unroll
    for (int step = 0; step < kTileKeys / 16; ++step) {
      cuda::attention::MultiplyValues<Half, S>(weights[step], values, step, sums);
    }
  }
  ring.Drain();
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    float& sum = sums[i / 2].sum[i % 2 * 2];
    sum = SumOverRow(sum);
  }
}

// Whether this lane speaks for its rows. In a narrow tile every warp has them all.
template <typename S>
__device__ __forceinline__ bool LeadsRow() {
  return Thread() % 4 == 0 && (!S::kNarrow || Thread() < kWarpSize);
}

template <typename Half, typename S>
__device__ __forceinline__ void WriteOutput(const Params& p, const Work& work, char* tile,
                                            FragmentSums<S> (&sums)[S::kRowFragments]) {
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    float& sum = sums[i / 2].sum[i % 2 * 2];
    const int row = LaneRow<S>(i / 2, i % 2);
    if (p.lse.data != nullptr && row < work.rows && LeadsRow<S>()) {
      const auto [query, head] = RowOf(p, work, row);
      work.sequence.Number(p.lse, query, head) =
          sum == 0 ? INFINITY : (sums[i / 2].reference[i % 2] + __log2f(sum)) * kFromLog2;
    }
    sum = sum == 0 ? 1 : sum * p.keep_share;
  }
  cuda::attention::StageOutput<Half, S>(sums, tile);
  __syncthreads();
  StoreQueries<S>(p, p.out, work, tile);
}

template <typename S>
__device__ __forceinline__ void WritePartials(const Params& p, const Work& work,
                                              const FragmentSums<S> (&sums)[S::kRowFragments]) {
#pragma unroll
  for (int i = 0; i < 2 * S::kRowFragments; ++i) {
    const FragmentSums<S>& fragment = sums[i / 2];
    const int side = i % 2;
    const int row = LaneRow<S>(i / 2, side);
    if (row >= work.rows) continue;
    const auto [query, head] = RowOf(p, work, row);
    float* to = &work.sequence.Number(p.partials, query, head) + work.split * p.partial_floats();
#pragma unroll
    for (int j = 0; j < 4 * S::kChannelFragments; ++j) {
      const int channel = 16 * S::ChannelFragment(j / 4) + LaneColumn(j / 2 % 2, j);
      if (channel < p.head_size) to[channel] = fragment.channels[j / 2][2 * side + j % 2];
    }
    if (LeadsRow<S>()) {
      to[p.head_size] = fragment.reference[side];
      to[p.head_size + 1] = fragment.sum[2 * side];
    }
  }
}

template <typename Half, typename S>
__global__ void __launch_bounds__(kThreads, S::kBlocksPerMultiprocessor) Forward(const Params p) {
  extern __shared__ __align__(128) char shared[];
  Work& work = *reinterpret_cast<Work*>(shared + kTilesBytes<S>);
  for (int round = 0;; ++round) {
    if (Thread() == 0) AssignQueries<S::kRows>(p, round, work);
    __syncthreads();
    if (work.rows == 0) return;
    FragmentSums<S> sums[S::kRowFragments];
    if (work.first_column < work.end_column) Walk<Half, S>(p, work, shared, sums);
    if (p.splits > 1) {
      WritePartials<S>(p, work, sums);
    } else {
      WriteOutput<Half, S>(p, work, shared, sums);
    }
    if (work.first_row / S::kRows < p.tiles) return;
    __syncthreads();
  }
}

template <typename Half, typename S>
TiledKernel Describe() {
  return {{"Forward", Forward<Half, S>}, S::kRows, kTilesBytes<S> + sizeof(Work)};
}

}  // namespace

TiledKernel ForwardKernel(const Problem& problem, TileKind kind) {
  return Instantiate(problem, [&]<typename Half, int kHeadSize>() {
    using cuda::attention::Shape;
    return kind == TileKind::kNarrow ? Describe<Half, Shape<TileKind::kNarrow, kHeadSize>>()
                                     : Describe<Half, Shape<TileKind::kWide, kHeadSize>>();
  });
}

}  // namespace weft::attn::gpu
