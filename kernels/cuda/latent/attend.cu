// Attention over the latent cache, for prefill and decode alike.
//
// Layout: a block takes 32 rows, and four warps share each 16 of them. Each of those warps has a
// quarter of the latent's channels and of the rotated ones, for which it keeps the queries and the
// sums in registers. Shared memory thus has room for two tiles of 32 keys, and both products read
// the same copy of a tile.
//
// Order of summation: a warp sums its channels' share of a score 16 at a time, and the four shares
// are added from left to right. The rest is as in attention/layout.h, with these shorter tiles.
#include "kernels/cuda/attention/products.cuh"
#include "kernels/cuda/attention/tasks.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/attention/walk.cuh"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/latent/kernels.h"

namespace weft::cuda::latent {
namespace {

using attention::Params;
using attention::Task;
using attention::Thread;

constexpr int kQuarters = 4;
constexpr int kLatentSteps = kLatent / kQuarters / 16;
constexpr int kKeyGroups = kTileKeys / 8;
constexpr int kTileBytes = kTileKeys * kRowBytes;
static_assert(kRotated == 16 * kQuarters && kAttendThreads == 8 * kTileKeys);

__device__ __forceinline__ uint32_t Quarter() { return Thread() / kWarpSize % kQuarters; }

// The rows and their sums.
struct Rows : attention::Shape<attention::TileKind::kWide, kLatent> {
  static constexpr int kChannelWarps = kQuarters;
  static constexpr int kChannelFragments = kLatentSteps;
  static constexpr int kWorkers = kAttendThreads;
  static constexpr int kSharedBytes = kAttendSharedBytes;
  static_assert(kRows == attention::kLatentTileRows && kRowFragments == 1);

  static __device__ __forceinline__ uint32_t RowFragment(int /*index*/) {
    return Thread() / (kQuarters * kWarpSize);
  }
  static __device__ __forceinline__ uint32_t ChannelFragment(int index) {
    return Quarter() * kLatentSteps + index;
  }
};

// A tile of keys, swizzled as in attention/tiles.cuh, from the start of a warp's quarter.
struct Keys : Rows {
  static constexpr int kSlabs = 1;
  static constexpr int kRowBytes = latent::kRowBytes;

  static __device__ __forceinline__ uint32_t Offset(uint32_t row, uint32_t chunk) {
    return row * kRowBytes + 16 * (chunk ^ row % 8);
  }
  static __device__ __forceinline__ uint32_t ChannelFragment(int index) { return index; }
};

using Sums = attention::FragmentSums<Rows>;
using Scores = float[1][kKeyGroups][4];
using Queries = uint32_t[kLatentSteps + 1][4];  // The last step is the rotated one.

struct Shared {
  char tiles[2][kTileBytes];  // And at last the output.
  float4 shares[kAttendThreads / kWarpSize / kQuarters][kQuarters][kKeyGroups][kWarpSize];
  Task task;
};
static_assert(sizeof(Shared) == kAttendSharedBytes);

// Eight threads copy a key. Slots past the task's keys become zeros.
class TileCopier {
 public:
  __device__ __forceinline__ TileCopier(const Params& params, const Task& task)
      : params_(params), task_(task), page_(PageOf(task.first_key)) {}

  // Tiles go in order, so that each page's number is read a tile ahead.
  __device__ __forceinline__ void Start(int key, Shared& shared) {
    if (key < task_.end_key) {
      const uint32_t row = Thread() / 8;
      const uint32_t chunk = Thread() % 8;
      const char* from = params_.cache + uint64_t{page_} * params_.page_bytes +
                         (row % kPageTokens * kRowBytes + 16 * chunk);
      const uint32_t to = TileOf(key, shared) + Keys::Offset(row, chunk);
      const bool wanted = key + static_cast<int>(row) < task_.end_key;
#pragma unroll
      for (int line = 0; line < kRowBytes; line += 128) {
        CopyAsyncOrZero(to + line, from + line, wanted);
      }
      page_ = PageOf(key + kTileKeys);
    }
    CommitCopies();
  }

  static __device__ __forceinline__ uint32_t TileOf(uint32_t key, Shared& shared) {
    return SharedAddress(shared.tiles) + key / kTileKeys % 2 * kTileBytes;
  }

 private:
  __device__ __forceinline__ uint32_t PageOf(int key) const {
    return attention::PageAt(params_, task_, min(key + Thread() / 8, task_.end_key - 1));
  }

  const Params& params_;
  const Task& task_;
  uint32_t page_;
};

// The last row is repeated to fill the tile.
__device__ __forceinline__ void LoadQueries(const Params& params, const Task& task,
                                            Queries& queries) {
  const uint32_t lane = Thread() % kWarpSize;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const uint32_t row = min(16 * Rows::RowFragment(0) + 8 * side + lane / 4, task.rows - 1);
    const uint16_t* query = params.qkv + attention::RowOffset(params, task, row, params.qkv_stride);
#pragma unroll
    for (int step = 0; step <= kLatentSteps; ++step) {
      const uint32_t first =
          step < kLatentSteps ? 16 * Rows::ChannelFragment(step) : kLatent + 16 * Quarter();
      const uint32_t* pairs = reinterpret_cast<const uint32_t*>(query + first) + lane % 4;
      queries[step][side] = pairs[0];
      queries[step][2 + side] = pairs[4];
    }
  }
}

__device__ __forceinline__ uint32_t QuarterOf(uint32_t tile) {
  return tile + Quarter() * (2 * kLatent / kQuarters);
}

template <typename Half>
__device__ __forceinline__ void ShareScores(const Queries& queries, uint32_t tile, Shared& shared) {
  const uint32_t lane = Thread() % kWarpSize;
  const uint32_t offset = Keys::Offset(lane / 16 * 8 + lane % 8, lane / 8 % 2);
  const uint32_t quarter = QuarterOf(tile);
  const uint32_t rotated = tile + 2 * kLatent + Keys::Advance(offset, Quarter());
  float scores[kKeyGroups][4] = {};
#pragma unroll
  for (int step = 0; step <= kLatentSteps; ++step) {
    const uint32_t keys = step < kLatentSteps ? quarter + Keys::Advance(offset, step) : rotated;
#pragma unroll
    for (int n = 0; n < kKeyGroups; n += 2) {
      uint32_t b[4];
      LoadMatrices(b, keys + 8 * n * kRowBytes);
      Half::Mma(scores[n], queries[step], b[0], b[1]);
      Half::Mma(scores[n + 1], queries[step], b[2], b[3]);
    }
  }
  auto& share = shared.shares[Rows::RowFragment(0)][Quarter()];
#pragma unroll
  for (int n = 0; n < kKeyGroups; ++n) {
    share[n][lane] = {scores[n][0], scores[n][1], scores[n][2], scores[n][3]};
  }
}

__device__ __forceinline__ void AddShares(const Shared& shared, Scores& scores) {
  const auto& shares = shared.shares[Rows::RowFragment(0)];
  const uint32_t lane = Thread() % kWarpSize;
#pragma unroll
  for (int n = 0; n < kKeyGroups; ++n) {
    float4 sum = shares[0][n][lane];
#pragma unroll
    for (int quarter = 1; quarter < kQuarters; ++quarter) {
      const float4 share = shares[quarter][n][lane];
      sum = {sum.x + share.x, sum.y + share.y, sum.z + share.z, sum.w + share.w};
    }
    scores[0][n][0] = sum.x;
    scores[0][n][1] = sum.y;
    scores[0][n][2] = sum.z;
    scores[0][n][3] = sum.w;
  }
}

// Adds the tile that starts at `key`, once all its copies have landed.
template <typename Half>
__device__ __forceinline__ void AddTile(const Params& params, const Task& task, int key,
                                        const Queries& queries, Shared& shared, Sums (&sums)[1]) {
  const uint32_t tile = TileCopier::TileOf(key, shared);
  const bool has_rows = 16 * Rows::RowFragment(0) < task.rows;
  if (has_rows) ShareScores<Half>(queries, tile, shared);
  __syncthreads();
  if (!has_rows) return;

  Scores scores;
  AddShares(shared, scores);
  attention::Mask<Rows>(params, task.first_row - params.group * (key - task.first_position),
                        scores);
  attention::MoveReferences<Rows>(scores, params.scale, sums);
#pragma unroll
  for (int step = 0; step < kTileKeys / 16; ++step) {
    uint32_t weights[1][4];
    sums[0].template Weigh<Half>(scores[0], step, params.scale, weights[0]);
    attention::MultiplyValues<Half, Keys>(weights, QuarterOf(tile), step, sums);
  }
}

// With no window, a task starts where a piece does.
template <typename Half>
__device__ __forceinline__ void Walk(const Params& params, const Task& task, Shared& shared,
                                     Sums (&sums)[1]) {
  int key = task.first_key;
  TileCopier copier(params, task);
  AwaitEarlierKernels();
  copier.Start(key, shared);
  Queries queries;
  LoadQueries(params, task, queries);

  float4 total[Sums::kVectors] = {};
  while (true) {
    do {
      copier.Start(key + kTileKeys, shared);
      AwaitCopies<1>();
      __syncthreads();
      AddTile<Half>(params, task, key, queries, shared, sums);
      __syncthreads();
      key += kTileKeys;
    } while (key < min(attention::PieceEnd(key - 1), task.end_key));

    if (key > attention::PieceEnd(task.first_key)) sums[0].FoldOnto(total, 1);
    if (key >= task.end_key) break;
    sums[0].Save(total, 1);
    sums[0] = {};
  }
}

template <typename Half>
__global__ void __launch_bounds__(kAttendThreads, 1) AttendLatents(const Params params) {
  extern __shared__ __align__(128) char bytes[];
  attention::TakeTasks<Half, Rows>(params, bytes, [&](const Task& task, Sums(&sums)[1]) {
    Walk<Half>(params, task, *reinterpret_cast<Shared*>(bytes), sums);
  });
}

}  // namespace

Kernel<Params> AttendKernel(DType dtype) {
  return {"AttendLatents", dtype == DType::kF16 ? AttendLatents<F16> : AttendLatents<BF16>};
}

}  // namespace weft::cuda::latent
