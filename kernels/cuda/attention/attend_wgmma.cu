// Wide tiles on sm_90a, in the manner of FlashAttention 3.
//
// A block has three warpgroups. The first brings keys and values (stages.cuh), and each of the
// other two takes 64 rows, whose queries stay in its registers. The tensor cores are kept busy in
// two ways: a consumer weighs one tile's scores while the previous tile's values are being added,
// and the consumers take turns to start their products.
//
// A row meets the same steps of 16 in the same order as in walk.cuh, and the same arithmetic
// between them (softmax.cuh), so it gets the same bits.
#include "kernels/check.h"
#include "kernels/cuda/attention/attend_wgmma.h"
#include "kernels/cuda/attention/results.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/stages.cuh"
#include "kernels/cuda/attention/tiles.cuh"
#include "kernels/cuda/attention/walk.cuh"
#include "kernels/cuda/base/hopper.cuh"

namespace weft::cuda::attention {
namespace {

constexpr int kConsumerThreads = 2 * kWarpgroupSize;
constexpr int kBlockThreads = kWarpgroupSize + kConsumerThreads;
constexpr int kProducerRegisters = 72;
constexpr int kConsumerRegisters = 216;

// Named barriers.
constexpr int kConsumersBarrier = 1;
constexpr int kFirstTurnBarrier = 2;

// Tells ptxas that a value is the same in every lane. It can then work out wgmma's descriptors in
// the uniform registers from which they are read.
__device__ __forceinline__ int Uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

// A wide tile whose warps have 16 rows each.
template <int kSize>
struct ConsumerShape : Shape<TileKind::kWide, kSize> {
  static constexpr int kRowFragments = 1;
  static constexpr int kWorkers = kConsumerThreads;
  static_assert(ConsumerShape::kRows == kWorkers / kWarpSize * 16);

  static __device__ __forceinline__ uint32_t Worker() { return Thread() - kWarpgroupSize; }
  static __device__ __forceinline__ void SyncWorkers() {
    SyncThreadsAt<kWorkers>(kConsumersBarrier);
  }
  static __device__ __forceinline__ uint32_t RowFragment(int /*index*/) {
    return Worker() / kWarpSize;
  }
};

template <int kHeadSize>
struct Shared {
  using S = ConsumerShape<kHeadSize>;

  Stages<kHeadSize> stages;
  union {
    char rows[S::kRows * S::kRowBytes];                    // The queries, and at last the output.
    float4 total[FragmentSums<S>::kVectors][S::kWorkers];  // In between, the earlier pieces.
  };
  uint32_t ones[16 * 8 / 2];  // Eight channels whose values are all 1, for the sums of weights.
  Task task;
};

// Lets the two consumers alternate, so that one runs its softmax under the other's products.
class Turns {
 public:
  __device__ __forceinline__ Turns() : own_(Uniform(threadIdx.x / kWarpgroupSize) - 1) {
    if (own_ == 1) Pass();
  }

  __device__ __forceinline__ void Await() const {
    SyncThreadsAt<kConsumerThreads>(kFirstTurnBarrier + own_);
  }
  __device__ __forceinline__ void Pass() const {
    ArriveAt<kConsumerThreads>(kFirstTurnBarrier + (own_ ^ 1));
  }
  // Takes the turn that is left over.
  __device__ __forceinline__ void End() const {
    if (own_ == 0) Await();
  }

 private:
  int own_;
};

// A consumer thread's pass over the task's keys.
template <typename Half, int kHeadSize>
class Consumer {
 public:
  using S = ConsumerShape<kHeadSize>;

  __device__ __forceinline__ Consumer(const Params& params, Shared<kHeadSize>& shared)
      : params_(params), shared_(shared) {}

  __device__ __forceinline__ void Run() {
    const Task& task = shared_.task;
    const int first_key = task.first_key & -kTileKeys;
    const uint32_t count = Uniform(CeilDiv(task.end_key - first_key, kTileKeys));
    int behind = task.first_row - params_.group * (first_key - task.first_position);
    int piece_end = PieceEnd(first_key);
    bool has_total = false;
    TakeQueries();
    const Turns turns;

    shared_.stages.Await(0);
    turns.Await();
    Fence();
    StartScores(0);
    turns.Pass();
    AwaitWgmma<0>();
    Pin(scores_);
    PrepareValues(Weigh(behind));
    if (count > 1) shared_.stages.Await(1);

#pragma unroll 1
    for (uint32_t tile = 1; tile < count; ++tile) {
      turns.Await();
      Fence();
      StartScores(tile);
      StartValues(tile - 1);
      turns.Pass();

      AwaitWgmma<1>();
      Pin(scores_);
      const int key = first_key + tile * kTileKeys;
      const bool starts_piece = key == piece_end;
      if (starts_piece) reference_[0] = reference_[1] = kNoReference;
      behind -= params_.group * kTileKeys;
      const bool moved = Weigh(behind);
      // This wait also keeps ptxas from moving the exponentials behind the next one.
      if (tile + 1 < count) shared_.stages.Await(tile + 1);

      AwaitValues();
      shared_.stages.Release(tile - 1);
      if (starts_piece) {
        if (has_total) sums_[0].FoldOnto(Total(), S::kWorkers);
        sums_[0].Save(Total(), S::kWorkers);
        sums_[0] = {};
        has_total = true;
        piece_end = PieceEnd(key);
      }
      PrepareValues(moved);
    }

    turns.End();
    Fence();
    StartValues(count - 1);
    AwaitValues();
    LetNextKernelStart();
    if (has_total) sums_[0].FoldOnto(Total(), S::kWorkers);
    S::SyncWorkers();
    WriteResults<Half, S>(params_, shared_.task, sums_, shared_.rows);
  }

 private:
  static constexpr int kChannelSteps = kHeadSize / 16;
  static constexpr int kKeySteps = kTileKeys / 16;

  __device__ __forceinline__ float4* Total() const { return &shared_.total[0][S::Worker()]; }

  __device__ __forceinline__ void TakeQueries() {
    AwaitEarlierKernels();
    LoadQueries<Half, S>(params_, shared_.task, shared_.rows);
    S::SyncWorkers();
    const uint32_t lane = threadIdx.x % kWarpSize;
    const uint32_t offset = S::Offset(16 * S::RowFragment(0) + lane % 16, lane / 16);
#pragma unroll
    for (int step = 0; step < kChannelSteps; ++step) {
      LoadMatrices(queries_[step], SharedAddress(shared_.rows) + S::Advance(offset, step));
    }
    Pin(queries_);
    S::SyncWorkers();
  }

  __device__ __forceinline__ void PinValueOperands() {
    Pin(weights_);
    Pin(sums_[0].channels);
    Pin(sums_[0].sum);
  }

  __device__ __forceinline__ void Fence() {
    Pin(scores_);
    PinValueOperands();
    FenceWgmma();
  }

  __device__ __forceinline__ void StartScores(uint32_t tile) {
#pragma unroll
    for (int step = 0; step < kChannelSteps; ++step) {
      Wgmma<Half>(scores_[0], queries_[step], shared_.stages.Keys(tile, step), step > 0);
    }
    CommitWgmma();
  }

  __device__ __forceinline__ void StartValues(uint32_t tile) {
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) {
      Wgmma<Half, true>(sums_[0].channels, weights_[step], shared_.stages.Values(tile, step));
    }
    auto& sum = reinterpret_cast<float(&)[1][4]>(sums_[0].sum);
    const MatrixDescriptor ones(SharedAddress(shared_.ones), 128, 128, Swizzle::kNone);
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) Wgmma<Half>(sum, weights_[step], ones);
    CommitWgmma();
  }

  __device__ __forceinline__ void AwaitValues() {
    AwaitWgmma<0>();
    PinValueOperands();
  }

  // Turns the scores into weights, in place, and says whether a reference of this warp has moved.
  // The sums are in flight, and must not be touched. `behind` is as for Mask().
  __device__ __forceinline__ bool Weigh(int behind) {
    CapAndMask<S>(params_, behind, scores_);
    const float upper = Largest(scores_[0], 0, params_.scale);
    const float lower = Largest(scores_[0], 1, params_.scale);
    const bool moved =
        __any_sync(kAllLanes, MustMove(reference_[0], upper) || MustMove(reference_[1], lower));
    if (moved) {
      reference_[0] = NextReference(reference_[0], upper);
      reference_[1] = NextReference(reference_[1], lower);
    }
#pragma unroll
    for (auto& octet : scores_[0]) {
#pragma unroll
      for (int i = 0; i < 4; ++i) octet[i] = Weight(octet[i], params_.scale, reference_[i / 2]);
    }
    Pin(scores_);
    return moved;
  }

  // Brings the sums to the new references, and rounds the weights into wgmma's operands.
  __device__ __forceinline__ void PrepareValues(bool moved) {
    if (moved) {
      sums_[0].MoveReference(0, reference_[0]);
      sums_[0].MoveReference(1, reference_[1]);
    }
#pragma unroll
    for (int i = 0; i < 4 * kKeySteps; ++i) {
      const float* pair = &scores_[0][i / 2][i % 2 * 2];
      weights_[i / 4][i % 4] = Half::Pack(pair[0], pair[1]);
    }
  }

  const Params& params_;
  Shared<kHeadSize>& shared_;
  uint32_t queries_[kChannelSteps][4];
  Scores scores_[1] = {};
  uint32_t weights_[kKeySteps][4] = {};
  float reference_[2] = {kNoReference, kNoReference};  // A tile ahead of the sums' own.
  FragmentSums<S> sums_[1];
};

template <typename Half, int kHeadSize>
__global__ void __launch_bounds__(kBlockThreads, 1)
    AttendWgmma(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) char bytes[];
  auto& shared = *reinterpret_cast<Shared<kHeadSize>*>(bytes);
  if (threadIdx.x == 0) {
    Task task{params.items[params.range->first + blockIdx.x / params.kv_heads]};
    task.head = blockIdx.x % params.kv_heads;
    shared.task = task;
    shared.stages.Init(kConsumerThreads / kWarpSize);
  }
  if (threadIdx.x < std::size(shared.ones)) shared.ones[threadIdx.x] = Half::kOnes;
  FenceSharedForAsync();
  __syncthreads();

  if (Uniform(threadIdx.x / kWarpgroupSize) == 0) {
    GiveUpRegisters<kProducerRegisters>();
    shared.stages.template Produce<Half>(params, shared.task);
  } else {
    TakeRegisters<kConsumerRegisters>();
    Consumer<Half, kHeadSize>(params, shared).Run();
  }
}

template <int kHeadSize>
WgmmaKernel KernelFor(DType dtype) {
  return {{"Attend (wgmma)",
           dtype == DType::kF16 ? AttendWgmma<F16, kHeadSize> : AttendWgmma<BF16, kHeadSize>},
          kBlockThreads,
          sizeof(Shared<kHeadSize>)};
}

}  // namespace

WgmmaKernel WgmmaAttendKernel(DType dtype, int head_size) {
  WEFT_CHECK(HasWgmmaKernel(head_size));
  return head_size == 64 ? KernelFor<64>(dtype) : KernelFor<128>(dtype);
}

}  // namespace weft::cuda::attention
