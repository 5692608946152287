// The backward pass, as two kernels that each compute the weights again from the log-sum-exp.
//
//   P = 2^(score - lse)    dS = P * (dO . V - delta)    delta = dO . O
//
// In QueryGradients a block owns 64 rows of Q and dO, and streams K and V past them for dQ = dS K.
// In KeyGradients it owns 64 rows of K and V, and streams Q and dO past them, head after head, for
// dK = dS' Q and dV = P' dO. That is seven products where five would do. In return each gradient is
// summed by one warp from left to right, so there are no atomics and the bits always repeat.
#include <cmath>

#include "kernels/attention/cuda/kernels.h"
#include "kernels/attention/cuda/tiles.cuh"
#include "kernels/attention/dropout.h"

namespace weft::attn::gpu {
namespace {

using cuda::attention::MultiplyKeys;

// A warp owns 16 rows, and sums kChannels of their gradients.
template <int kSize, int kSummed>
struct Shape : cuda::attention::Shape<TileKind::kWide, kSize> {
  static constexpr int kRows = 16 * kWarps;
  static constexpr int kRowFragments = 1;
  static constexpr int kChannels = kSummed;
  static constexpr int kChannelFragments = kChannels / 16;
  static constexpr int kColumns = kSize > 128 ? 32 : 64;  // Streamed at a time.

  static __device__ __forceinline__ uint32_t RowFragment(int /*index*/) {
    return threadIdx.x / kWarpSize;
  }
};

struct RowTerms {
  float lse;  // In units of log 2.
  float delta;
};

template <typename S>
struct Shared {
  char own[2][S::kRows * S::kRowBytes];
  char streamed[2][S::kColumns * S::kRowBytes];
  RowTerms terms[S::kColumns];
  Work work;
};

template <typename S>
using Tile = float[1][S::kColumns / 8][4];

template <typename S>
struct Gradient {
  float channels[2 * S::kChannelFragments][4] = {};
};

// One score's place.
struct Cell {
  int query, head, key;
};

// Turns dot products into P, and dO . V into dS. Afterwards P is 0 where it was dropped.
// cell(n, i) and terms(n, i) describe element i of accumulator n.
template <typename S, typename CellOf, typename TermsOf>
__device__ __forceinline__ void Differentiate(const Params& p, const Work& work, int column,
                                              Tile<S>& scores, Tile<S>& gradients, CellOf cell,
                                              TermsOf terms) {
  const Sequence& s = work.sequence;
  const auto for_each = [&](auto body) {
#pragma unroll
    for (int i = 0; i < S::kColumns / 2; ++i) {
      body(scores[0][i / 4][i % 4], gradients[0][i / 4][i % 4], i / 4, i % 4);
    }
  };
  uint32_t dropped = 0;
  if (p.drop_below > 0) {
    uint32_t lone = 0;
#pragma unroll 1
    for (int bit = 0; bit < S::kColumns / 2; ++bit) {
      const auto [query, head, key] = cell(bit / 4, bit % 4);
      dropped |= uint32_t{IsDropped(p, RowKey(p, s, query, head), static_cast<uint32_t>(key))}
                 << bit;
      lone |= uint32_t{SeesOneKey(p, s, query)} << bit;
    }
    const float boost = __fdividef(1, p.keep_share);
    for_each([&](float&, float& gradient, int n, int i) {
      gradient = dropped >> (4 * n + i) & 1 ? 0 : gradient * boost;
      if (lone >> (4 * n + i) & 1) gradient = terms(n, i).delta;
    });
  }
  for_each([&](float&, float& gradient, int n, int i) { gradient -= terms(n, i).delta; });
  if (p.softcap > 0) {
    const float inward = __fdividef(p.scale, p.softcap);
    for_each([&](float& score, float& gradient, int, int) {
      score = Tanh(score * inward);
      gradient *= fmaf(-score, score, 1);
    });
  }
  const float factor = (p.softcap > 0 ? p.softcap : p.scale) * kToLog2;
  for_each(
      [&](float& score, float&, int n, int i) { score = fmaf(score, factor, -terms(n, i).lse); });
  if (p.slopes.data != nullptr) {
    const float slopes[] = {p.Slope(s, cell(0, 0).head), p.Slope(s, cell(0, 2).head)};
    for_each([&](float& score, float&, int n, int i) {
      const auto distance = static_cast<float>(cell(n, i).query + s.shift - cell(n, i).key);
      score = fmaf(-slopes[i / 2], fabsf(distance), score);
    });
  }
  if (work.NeedsMask(column, S::kColumns)) {
    for_each([&](float& score, float&, int n, int i) {
      const Cell at = cell(n, i);
      const uint32_t past_first = at.key - at.query - s.shift + p.window_left;
      if (past_first > static_cast<uint32_t>(p.window_left + p.window_right) || at.key >= s.keys) {
        score = -INFINITY;
      }
    });
  }
  for_each([&](float& score, float& gradient, int, int) {
    score = cuda::Exp2(score);
    gradient *= score;
  });
  if (dropped != 0) {
    for_each([&](float& score, float&, int n, int i) {
      if (dropped >> (4 * n + i) & 1) score = 0;
    });
  }
}

// sums += factors times the streamed rows in `tile`.
template <typename Half, typename S>
__device__ __forceinline__ void Accumulate(const Tile<S>& factors, const char* tile,
                                           Gradient<S> (&sums)[1]) {
#pragma unroll
  for (int step = 0; step < S::kColumns / 16; ++step) {
    uint32_t packed[1][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = &factors[0][2 * step + i / 2][i % 2 * 2];
      packed[0][i] = Half::Pack(pair[0], pair[1]);
    }
    cuda::attention::MultiplyValues<Half, S>(packed, cuda::SharedAddress(tile), step, sums);
  }
}

template <typename Half, typename S>
__device__ __forceinline__ void Stage(const Gradient<S> (&sums)[1], float factor, char* tile) {
  cuda::attention::StageSums<S>(sums, tile, [&](const Gradient<S>&, int, const float* pair) {
    return Half::Pack(pair[0] * factor, pair[1] * factor);
  });
}

template <typename Half, typename S>
__device__ __forceinline__ void Multiply(const char* own, const char* streamed, Tile<S>& products) {
  MultiplyKeys<Half, S>(cuda::SharedAddress(own), cuda::SharedAddress(streamed), products);
}

__device__ __forceinline__ void AwaitTiles() {
  cuda::CommitCopies();
  cuda::AwaitCopies<0>();
  __syncthreads();
}

// The dot product of a row of two tiles, by the four lanes that share the row.
template <typename Half, typename S>
__device__ __forceinline__ float DotRows(const char* first, const char* second, int row) {
  float sum = 0;
#pragma unroll 2
  for (int chunk = 0; chunk < S::kHeadSize / 8; ++chunk) {
    const uint32_t offset = S::Offset(row, chunk) + 4 * (threadIdx.x % 4);
    const float2 a = cuda::Unpack<Half>(*reinterpret_cast<const uint32_t*>(first + offset));
    const float2 b = cuda::Unpack<Half>(*reinterpret_cast<const uint32_t*>(second + offset));
    sum = fmaf(a.y, b.y, fmaf(a.x, b.x, sum));
  }
  return SumOverRow(sum);
}

template <typename Half, typename S>
__global__ void __launch_bounds__(kThreads, 2) QueryGradients(const Params p) {
  extern __shared__ __align__(128) char memory[];
  auto& shared = *reinterpret_cast<Shared<S>*>(memory);
  const Work& work = shared.work;
  const auto copy = [&](const Rows& rows, int key, char* tile) {
    if (key >= work.end_column) return;
    CopyKeys<S, S::kColumns>(p, rows, work, key, work.first_column, work.end_column, tile);
  };
  for (int round = 0;; ++round) {
    if (Thread() == 0) AssignQueries<S::kRows>(p, round, shared.work);
    __syncthreads();
    if (work.rows == 0) return;

    // The outputs borrow the queries' tile.
    const int first_key = work.first_column & -S::kColumns;
    CopyQueries<S>(p, p.out, work, shared.own[0]);
    CopyQueries<S>(p, p.dout, work, shared.own[1]);
    AwaitTiles();
    QueryRow rows[2];
    RowTerms terms[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int row = LaneRow<S>(0, side);
      const auto [query, head] = rows[side] = RowOf(p, work, row);
      terms[side] = {work.sequence.Number(p.lse, query, head) * kToLog2,
                     DotRows<Half, S>(shared.own[0], shared.own[1], row)};
      if (row < work.rows && Thread() % 4 == 0) {
        work.sequence.Number(p.deltas, query, head) = terms[side].delta;
      }
    }
    __syncthreads();

    Gradient<S> dq[1];
    if (work.first_column < work.end_column) {
      CopyQueries<S>(p, p.q, work, shared.own[0]);
      copy(p.v, first_key, shared.streamed[1]);
      for (int key = first_key; key < work.end_column; key += S::kColumns) {
        AwaitTiles();
        copy(p.k, key, shared.streamed[0]);
        Tile<S> gradients = {};
        Multiply<Half, S>(shared.own[1], shared.streamed[1], gradients);

        AwaitTiles();
        copy(p.v, key + S::kColumns, shared.streamed[1]);
        Tile<S> scores = {};
        Multiply<Half, S>(shared.own[0], shared.streamed[0], scores);
        const auto cell = [&](int n, int i) {
          const QueryRow row = i < 2 ? rows[0] : rows[1];
          return Cell{row.query, row.head, key + LaneColumn(n, i)};
        };
        Differentiate<S>(p, work, key, scores, gradients, cell,
                         [&](int, int i) { return terms[i / 2]; });
        Accumulate<Half, S>(gradients, shared.streamed[0], dq);
      }
    }
    __syncthreads();
    Stage<Half, S>(dq, p.scale, shared.own[0]);
    __syncthreads();
    StoreQueries<S>(p, p.dq, work, shared.own[0]);
    if (work.first_row / S::kRows < p.tiles) return;
    __syncthreads();
  }
}

// One thread calls this.
template <int kRows>
__device__ __forceinline__ void AssignKeys(const Params& p, int round, Work& shared) {
  Work work;
  work.first_row = work.Place(p, round) * kRows;
  const Sequence& s = work.sequence;
  work.rows = Clamp(s.keys - work.first_row, 0, kRows);
  const int last = work.first_row + work.rows - 1;
  work.first_column = p.FirstQuery(s, work.first_row);
  work.end_column = p.EndQuery(s, last);
  work.first_clear = p.FirstQuery(s, last);
  work.end_clear = work.rows < kRows ? 0 : p.EndQuery(s, work.first_row);
  shared = work;
}

// Adds up the channels from `channel` on, over all the queries that see the block's keys.
template <typename Half, typename S>
__device__ __forceinline__ void SumOverQueries(const Params& p, Shared<S>& shared, int channel,
                                               Gradient<S> (&dk)[1], Gradient<S> (&dv)[1]) {
  const Work& work = shared.work;
  const auto copy = [&](const Rows& rows, int query, int head, char* tile) {
    const char* start = work.sequence.Query(rows, query, head);
    CopyTile<S, S::kColumns>(p, tile, 0, work.end_column - query,
                             [&](int row) { return start + row * rows.token; });
  };
  const int first_key = work.first_row;
  CopyKeys<S, S::kRows>(p, p.k, work, first_key, first_key, first_key + work.rows, shared.own[0]);
  CopyKeys<S, S::kRows>(p, p.v, work, first_key, first_key, first_key + work.rows, shared.own[1]);
  int query = work.first_column;
  int head = work.kv_head * p.group;
  copy(p.dout, query, head, shared.streamed[1]);
  for (bool more = true; more;) {
    AwaitTiles();
    copy(p.q, query, head, shared.streamed[0]);
    RowTerms terms = {INFINITY, 0};
    if (const int own = query + Thread(); own < min(query + S::kColumns, work.end_column)) {
      terms = {work.sequence.Number(p.lse, own, head), work.sequence.Number(p.deltas, own, head)};
    }
    Tile<S> gradients = {};
    Multiply<Half, S>(shared.own[1], shared.streamed[1], gradients);
    if (Thread() < S::kColumns) shared.terms[Thread()] = {terms.lse * kToLog2, terms.delta};

    AwaitTiles();
    Tile<S> scores = {};
    Multiply<Half, S>(shared.own[0], shared.streamed[0], scores);
    const int key = work.first_row + LaneRow<S>(0, 0);
    Differentiate<S>(
        p, work, query, scores, gradients,
        [&](int n, int i) { return Cell{query + LaneColumn(n, i), head, key + i / 2 * 8}; },
        [&](int n, int i) { return shared.terms[LaneColumn(n, i)]; });
    Accumulate<Half, S>(scores, shared.streamed[1] + 2 * channel, dv);

    query += S::kColumns;
    if (query >= work.end_column) {
      query = work.first_column;
      more = ++head < (work.kv_head + 1) * p.group;
    }
    __syncthreads();
    if (more) copy(p.dout, query, head, shared.streamed[1]);
    Accumulate<Half, S>(gradients, shared.streamed[0] + 2 * channel, dk);
  }
}

template <typename Half, typename S>
__global__ void __launch_bounds__(kThreads, 2) KeyGradients(const Params p) {
  extern __shared__ __align__(128) char memory[];
  auto& shared = *reinterpret_cast<Shared<S>*>(memory);
  const Work& work = shared.work;
  for (int round = 0;; ++round) {
    if (Thread() == 0) AssignKeys<S::kRows>(p, round, shared.work);
    __syncthreads();
    if (work.rows == 0) return;
#pragma unroll 1
    for (int channel = 0; channel < min(p.head_size, S::kHeadSize); channel += S::kChannels) {
      Gradient<S> dk[1];
      Gradient<S> dv[1];
      if (work.first_column < work.end_column) SumOverQueries<Half, S>(p, shared, channel, dk, dv);
      Stage<Half, S>(dk, p.scale, shared.own[0]);
      Stage<Half, S>(dv, __fdividef(1, p.keep_share), shared.own[1]);
      __syncthreads();
      const auto store = [&](const Rows& rows, const char* tile) {
        char* start = p.Key(rows, work.sequence, work.first_row, work.kv_head) + 2 * channel;
        StoreTile<S>(p, tile, work.rows, min(p.head_size - channel, S::kChannels),
                     [&](int row) { return start + row * rows.token; });
      };
      store(p.dk, shared.own[0]);
      store(p.dv, shared.own[1]);
      __syncthreads();
    }
  }
}

template <typename S>
TiledKernel Describe(cuda::Kernel<Params> kernel) {
  static_assert(sizeof(Shared<S>) <= 99 * 1024, "sm_86 and sm_89 allow no more");
  return {kernel, S::kRows, sizeof(Shared<S>)};
}

}  // namespace

TiledKernel QueryGradientKernel(const Problem& problem) {
  return Instantiate(problem, [&]<typename Half, int kHeadSize>() {
    using S = Shape<kHeadSize, kHeadSize>;
    return Describe<S>({"QueryGradients", QueryGradients<Half, S>});
  });
}

TiledKernel KeyGradientKernel(const Problem& problem) {
  return Instantiate(problem, [&]<typename Half, int kHeadSize>() {
    // Two gradients of 256 channels would not fit in registers, so they take two passes.
    using S = Shape<kHeadSize, (kHeadSize < 128 ? kHeadSize : 128)>;
    return Describe<S>({"KeyGradients", KeyGradients<Half, S>});
  });
}

}  // namespace weft::attn::gpu
