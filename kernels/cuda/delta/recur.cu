// The delta rule. The columns of a head's matrix S never mix, so a block takes one cell of 32
// columns through all of a sequence's rows, and holds it in registers meanwhile.
//
// Layout: eight neighbouring lanes share two columns. Lane l of them has channels 32i + 4l to
// 32i + 4l + 3 of both, for each i. A cell holds vector v of thread t at v * kThreads + t, so a
// warp moves 512 consecutive bytes at a time. Rows pass through two stages in shared memory, and
// one is being copied while the other is used.
//
// Order of summation: S'k and S'q in each lane by rising channel, and then across the eight lanes,
// the nearest first. Every row takes the same steps, wherever a stage or a step ends.
#include <cstdint>

#include "kernels/check.h"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/delta/kernels.h"

namespace weft::cuda::delta {
namespace {

constexpr int kCellColumns = DeltaShape::kCellColumns;
constexpr int kColumnLanes = 8;
constexpr int kStageRows = 8;
constexpr int kBlocksPerMultiprocessor = 4;
static_assert(kThreads / kColumnLanes * 2 == kCellColumns);

// What a cell needs of one row.
template <int kKeySize>
struct StagedRow {
  float4 query[kKeySize / kVectorFloats];
  float4 key[kKeySize / kVectorFloats];
  float2 values[kCellColumns / 2];
  Gates gates;
};

// Where, in a row of scratch memory, the floats from `at` on in a StagedRow come from.
template <int kKeySize>
__device__ __forceinline__ int SourceOf(const Params& params, int cell, int at) {
  const int value = cell * kCellColumns;
  const int query = value / params.values_in_a_row * kKeySize % params.keys;
  if (at < kKeySize) return query + at;
  if (at < 2 * kKeySize) return params.keys + query + at - kKeySize;
  if (at < 2 * kKeySize + kCellColumns) return 2 * params.keys + value + at - 2 * kKeySize;
  return params.convolved() + value / params.value_size * kVectorFloats;
}

// A stage also ends at each store, which keeps the loop over its rows free of branches.
__device__ __forceinline__ int StageEnd(const Segment& sequence, int first) {
  int end = min(first + kStageRows, sequence.sequence_rows);
#pragma unroll
  for (const StateUse::Store& store : sequence.use.stores) {
    if (store.state != kNone && store.rows > first) end = min(end, store.rows);
  }
  return end;
}

__device__ __forceinline__ float AddProducts(float4 a, float4 b, float sum) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

__device__ __forceinline__ float AddAcrossLanes(float sum, int nearest) {
#pragma unroll
  for (int distance = nearest; distance < kColumnLanes; distance *= 2) {
    sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  return sum;
}

// A thread's part of a cell.
template <int kKeySize>
class Columns {
 public:
  __device__ __forceinline__ void Load(const char* cell) {
#pragma unroll
    for (int v = 0; v < 2 * kVectors; ++v) {
      s_[v] = reinterpret_cast<const float4*>(cell)[v * kThreads + threadIdx.x];
    }
  }

  __device__ __forceinline__ void Store(char* cell) const {
#pragma unroll
    for (int v = 0; v < 2 * kVectors; ++v) {
      reinterpret_cast<float4*>(cell)[v * kThreads + threadIdx.x] = s_[v];
    }
  }

  // Gives S'q of the first column to even lanes, and that of the second to odd ones.
  __device__ __forceinline__ float Advance(const StagedRow<kKeySize>& row) {
    const int lane = threadIdx.x % kColumnLanes;
    const Gates gates = row.gates;
    const float2 values = row.values[threadIdx.x / kColumnLanes];
    float4 key[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) key[i] = row.key[i * kColumnLanes + lane];

    float gained[2];
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float recalled = 0;
#pragma unroll
      for (int i = 0; i < kVectors; ++i) recalled = AddProducts(s_[2 * i + c], key[i], recalled);
      recalled = AddAcrossLanes(recalled, 1);
      gained[c] = gates.strength * fmaf(-gates.decay, recalled, c == 0 ? values.x : values.y);
    }

    float results[2] = {};
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 query = row.query[i * kColumnLanes + lane];
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const auto next = [&](float s, float k) { return fmaf(k, gained[c], s * gates.decay); };
        float4& s = s_[2 * i + c];
        s = {next(s.x, key[i].x), next(s.y, key[i].y), next(s.z, key[i].z), next(s.w, key[i].w)};
        results[c] = AddProducts(s, query, results[c]);
      }
    }
    const bool is_odd = lane % 2 == 1;
    const float received = __shfl_xor_sync(kAllLanes, is_odd ? results[0] : results[1], 1);
    return AddAcrossLanes((is_odd ? results[1] : results[0]) + received, 2);
  }

 private:
  static constexpr int kVectors = kKeySize / kVectorFloats / kColumnLanes;  // Of a column.

  float4 s_[2 * kVectors] = {};
};

template <int kKeySize>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor) Recur(const Params params) {
  using Row = StagedRow<kKeySize>;
  static_assert(sizeof(Row) <= kThreads * sizeof(float4));
  __shared__ Row stages[2][kStageRows];
  LetNextKernelStart();
  const Segment sequence = params.segments[blockIdx.x / params.matrix_cells()];
  if (sequence.sequence_rows == 0 || sequence.first > 0) return;
  const int cell = blockIdx.x % params.matrix_cells();
  const bool has_past = sequence.use.from != kNone;
  const char* past = has_past ? params.states.Cell(sequence.use.from, cell) : nullptr;
  // A line each. It may not be read yet, but can be on its way while the convolution runs.
  if (has_past && threadIdx.x < kKeySize) {
    PrefetchToL2(past + threadIdx.x * kCellColumns * sizeof(float));
  }
  AwaitEarlierKernels();

  const int64_t stride = params.scratch_stride;
  float* const rows = params.scratch + sequence.start() * stride;
  const float* source = rows + SourceOf<kKeySize>(params, cell, threadIdx.x * kVectorFloats);
  const auto start_copies = [&](int stage, int first) {
    if (threadIdx.x * sizeof(float4) < sizeof(Row)) {
      const uint32_t to = SharedAddress(stages[stage]) + threadIdx.x * sizeof(float4);
      const int count = StageEnd(sequence, first) - first;
#pragma unroll
      for (int i = 0; i < kStageRows; ++i) {
        CopyAsyncIf(i < count, to + i * sizeof(Row), source + (first + i) * stride);
      }
    }
    CommitCopies();
  };
  start_copies(0, 0);
  Columns<kKeySize> columns;
  if (has_past) columns.Load(past);

  const int lane = threadIdx.x % kColumnLanes;
  float* out = rows + 2 * params.keys + cell * kCellColumns + threadIdx.x / kColumnLanes * 2 + lane;
  for (int first = 0, stage = 0; first < sequence.sequence_rows; stage ^= 1) {
    const int end = StageEnd(sequence, first);
    AwaitCopies<0>();
    __syncthreads();
    if (end < sequence.sequence_rows) start_copies(stage ^ 1, end);
#pragma unroll 2
    for (int i = 0; i < end - first; ++i, out += stride) {
      const float result = columns.Advance(stages[stage][i]);
      if (lane < 2) *out = result;
    }
#pragma unroll
    for (const StateUse::Store& store : sequence.use.stores) {
      if (store.state != kNone && store.rows == end) {
        columns.Store(params.states.Cell(store.state, cell));
      }
    }
    first = end;
  }
}

}  // namespace

Kernel<Params> RecurKernel(int key_size) {
  constexpr const char* kName = "the delta rule";
  if (key_size == 32) return {kName, Recur<32>};
  if (key_size == 64) return {kName, Recur<64>};
  WEFT_CHECK(key_size == 128);
  return {kName, Recur<128>};
}

}  // namespace weft::cuda::delta
