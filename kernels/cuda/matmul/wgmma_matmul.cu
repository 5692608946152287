// out = epilogue(in * matrix), with Hopper's wgmma.
//
// Layout: layout.h for the weights, stage.cuh for shared memory. The product is transposed, so that
// the weights are the operand that wgmma takes from registers, where they are dequantized. A
// summing warp has one strip, as with mma.sync, and a wgmma takes 16 columns from each of four.
//
// The block's last warpgroup only loads, and gives most of its registers to those that sum. A stage
// goes back and forth between them through two mbarriers.
//
// Order of summation: sums.cuh.
#include <cstdint>

#include "kernels/cuda/base/hopper.cuh"
#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/matmul/finish.cuh"
#include "kernels/cuda/matmul/instances.cuh"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/prologue.cuh"
#include "kernels/cuda/matmul/stage.cuh"
#include "kernels/cuda/matmul/sums.cuh"
#include "kernels/cuda/matmul/tiles.h"
#include "kernels/cuda/matmul/weight_reader.cuh"

namespace weft::cuda {
namespace {

// A block starts with 128 registers a thread if its tile is narrow, and 168 if it is wide.
constexpr int kLoadingRegisters = 40;
template <Tile kTile>
constexpr int kSummingRegisters = kTile.narrow() ? 216 : 232;

// A place in the ring of stages.
template <Tile kTile>
class RingCursor {
 public:
  __device__ RingCursor(uint32_t first_stage, int stages)
      : first_stage_(first_stage), stages_(stages) {}

  __device__ uint32_t stage() const { return first_stage_ + index_ * kTile.stage_bytes(); }
  // Every lane of the loading warp arrives here, and its bulk copies do.
  __device__ Mbarrier filled() const {
    return {first_stage_ + stages_ * kTile.stage_bytes() + index_ * 2 * Mbarrier::kBytes};
  }
  // One lane of each summing warp arrives here.
  __device__ Mbarrier emptied() const { return {filled().address + Mbarrier::kBytes}; }

  __device__ void AwaitFilled() const { filled().Await(lap_parity_); }
  // On the first lap this passes at once.
  __device__ void AwaitEmptied() const { emptied().Await(lap_parity_ ^ 1); }

  // By at most one lap.
  __device__ void Advance(int steps) {
    index_ += steps;
    if (index_ < stages_) return;
    index_ -= stages_;
    lap_parity_ ^= 1;
  }

 private:
  uint32_t first_stage_;
  int stages_;
  int index_ = 0;
  int lap_parity_ = 0;
};

// The summing warps and the loading warps meet here, before any input is loaded.
template <Tile kTile>
__device__ __forceinline__ void SyncOnInputs() {
  SyncThreadsAt<kTile.threads()>(0);
}

// A lane's one bulk copy for a stage. Each strip has a lane for its weights, and one for the scales
// at each unit, which copies them if the unit opens a group. WeightReader fetches the first group.
template <Tile kTile>
__device__ __forceinline__ void StartWeightCopies(const PackedMatrix& matrix, const Share& share,
                                                  int first_unit, const RingCursor<kTile>& ring) {
  using Layout = StageLayout<kTile>;
  const auto copy = [&](int to, const uint32_t* from, int bytes) {
    ring.filled().Expect(bytes);
    CopyBulk(ring.stage() + to, from, bytes, ring.filled());
  };
  const int unit_in_stage = share.lane / kTile.strips - 1;
  if (unit_in_stage < 0) {
    copy(Layout::Weights(share.strip_in_tile),
         matrix.WordsAt(share.strip_to_read, first_unit, kTile.coding), kTile.strip_bytes());
  } else if (HasGroups(kTile.coding) && unit_in_stage < kTile.stage_units) {
    const int unit = first_unit + unit_in_stage;
    const int group = unit / matrix.group_units;
    if (unit == group * matrix.group_units && unit > share.first_unit) {
      copy(Layout::Scales(share.strip_in_tile) + unit_in_stage * Layout::kGroupBytes,
           matrix.scales + (share.strip_to_read * matrix.groups + group) * kStripColumns,
           Layout::kGroupBytes);
    }
  }
}

// The loading warps take the stages in turn, so each can simply wait for its own copies while the
// others' are in flight. A ring of at least as many stages keeps a warp from running two laps
// ahead, where a phase's parity would mislead it.
template <Tile kTile>
__device__ __forceinline__ void LoadStages(const MatmulParams& params, RingCursor<kTile> ring) {
  static_assert(kTile.least_stages() >= kLoadingWarps);
  const int warp = threadIdx.x / kWarpSize % kLoadingWarps;
  const Share share = ShareOf<kTile>(params, threadIdx.x % kTile.strips);
  InputLoader<kTile, kWarpSize> inputs(params.in, share, threadIdx.x % kWarpSize);
  inputs.Advance(warp);
  ring.Advance(warp);
  int unit = warp * kTile.stage_units;
  const auto start_weights = [&] {
    if (unit >= share.units) return;
    ring.AwaitEmptied();
    StartWeightCopies(params.matrix, share, share.first_unit + unit, ring);
    __syncwarp();
  };

  // The first weights are on their way while the kernel that makes the inputs still runs.
  start_weights();
  AwaitEarlierKernels();
  SyncOnInputs<kTile>();
#pragma unroll 1
  while (unit < share.units) {
    inputs.Load(ring.stage());
    CommitCopies();
    AwaitCopies<0>();
    FenceSharedForAsync();
    ring.filled().Arrive();
    inputs.Advance(kLoadingWarps);
    ring.Advance(kLoadingWarps);
    unit += kLoadingWarps * kTile.stage_units;
    start_weights();
  }
}

// Starts the four wgmmas of a unit, as one group.
template <typename Half, Tile kTile>
__device__ __forceinline__ void StartUnit(WeightOperands& weights, MatrixDescriptor inputs,
                                          Sums<kTile>& sums) {
  constexpr int kStepBytes = 16 * sizeof(uint16_t);
  Pin(weights);
  FenceWgmma();
#pragma unroll
  for (int step = 0; step < 2; ++step) {
    Wgmma<Half>(sums[0], weights[step][0], inputs + step * kStepBytes);
    Wgmma<Half>(sums[1], weights[step][1], inputs + step * kStepBytes);
  }
  CommitWgmma();
}

// A unit is dequantized while the one before it is multiplied, so a stage is given back only once
// the first unit of the next is under way.
template <typename Half, Tile kTile>
__device__ __forceinline__ void SumWithWgmma(const MatmulParams& params, const Share& share,
                                             RingCursor<kTile> ring, float* shared,
                                             Totals<kTile>& totals) {
  using Layout = StageLayout<kTile>;
  static_assert(kTile.stage_units == 2, "A token's inputs are one swizzled row");
  ReaderFor<Half, kTile> reader(params.matrix, share);
  AwaitInputs<Half>(params, shared);
  SyncOnInputs<kTile>();
  Mbarrier previous_emptied{};
  bool gives_back = false;
  FoldPieces<kTile>(params.matrix, share, totals, [&](int stages, Sums<kTile>& piece) {
    const auto settle = [&] {
      AwaitWgmma<0>();
      Pin(piece);
    };
    Pin(piece);
#pragma unroll 1
    do {
      ring.AwaitFilled();
      __syncwarp();  // Every lane has read the previous stage, which one gives back for all.
      const MatrixDescriptor inputs(ring.stage(), kVectorBytes, 8 * Layout::kRowBytes,
                                    Swizzle::k128);
#pragma unroll
      for (int unit = 0; unit < kTile.stage_units; ++unit) {
        WeightOperands weights;
        reader.Read(ring.stage(), unit, weights, piece, settle);
        StartUnit<Half, kTile>(weights, inputs + unit * Layout::kUnitVectors * kVectorBytes, piece);
        AwaitWgmma<1>();
        if (unit == 0 && gives_back) previous_emptied.Arrive();
      }
      previous_emptied = ring.emptied();
      gives_back = share.lane == 0;
      ring.Advance(1);
    } while (--stages > 0);
    settle();
    reader.EndPiece(piece);
  });
}

template <typename Half, Coding kCoding, int kIndex>
__global__ void __launch_bounds__(TileAt(kCoding, kIndex).threads(),
                                  TileAt(kCoding, kIndex).narrow() ? 2 : 1)
    MultiplyTileWithWgmma(const __grid_constant__ MatmulParams params) {
  constexpr Tile kTile = TileAt(kCoding, kIndex);
  extern __shared__ __align__(1024) float shared[];

  if (!BlockHasRows(params)) return;
  const RingCursor<kTile> ring(SharedAddress(shared), params.stages);
  if (threadIdx.x == 0) {
    RingCursor<kTile> place = ring;
#pragma unroll 1
    for (int i = 0; i < params.stages; ++i, place.Advance(1)) {
      place.filled().Init(kWarpSize);
      place.emptied().Init(kTile.strips);
    }
    FenceSharedForAsync();
  }
  __syncthreads();

  // The shuffle tells the compiler that a warp's lanes all go the same way.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp >= kTile.strips) {
    GiveUpRegisters<kLoadingRegisters>();
    LoadStages(params, ring);
    return;
  }
  TakeRegisters<kSummingRegisters<kTile>>();
  Totals<kTile> totals = {};
  SumWithWgmma<Half, kTile>(params, ShareOf<kTile>(params, warp), ring, shared, totals);
  FinishTile<Half, kTile>(params, warp, totals, shared);
}

template <typename Half>
struct WgmmaFamily {
  static constexpr TileKind kKind = TileKind::kWgmma;
  template <Coding kCoding, int kIndex>
  static MatmulFunction Instance() {
    return MultiplyTileWithWgmma<Half, kCoding, kIndex>;
  }
};

}  // namespace

Kernel<MatmulParams> WgmmaMatmulKernel(DType dtype, Coding coding, int tile) {
  return {"wgmma matmul", dtype == DType::kF16 ? InstanceOf<WgmmaFamily<F16>>(coding, tile)
                                               : InstanceOf<WgmmaFamily<BF16>>(coding, tile)};
}

}  // namespace weft::cuda
