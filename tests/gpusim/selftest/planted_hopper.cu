#include "kernels/cuda/base/hopper.cuh"
#include "tests/gpusim/selftest/planted_hopper.h"

namespace weft::gpusim::planted {
namespace {

using cuda::AwaitWgmma;
using cuda::CommitWgmma;
using cuda::F16;
using cuda::FenceSharedForAsync;
using cuda::FenceWgmma;
using cuda::MatrixDescriptor;
using cuda::Mbarrier;
using cuda::Pin;
using cuda::SharedAddress;
using cuda::Wgmma;

constexpr int kTileVectors = 128;  // 64 x 16 halves.

__device__ MatrixDescriptor Unswizzled(const uint4* tile) {
  return {SharedAddress(tile), 128, 256, cuda::Swizzle::kNone};
}

// These two have no branch, across which the compiler would give the value another register.
template <typename T>
__device__ void WriteIf(bool wanted, T& value) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p and.b32 %0, %1, 0;}"
               : "+r"(reinterpret_cast<uint32_t&>(value))
               : "r"(int{wanted}));
}

__device__ void ReadIf(bool wanted, float value) {
  asm volatile("{.reg .pred p; .reg .f32 x; setp.ne.b32 p, %1, 0; @p neg.f32 x, %0;}" ::"f"(value),
               "r"(int{wanted}));
}

__device__ void SyncCluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ MatrixDescriptor Stage(const Tile& tile, uint16_t (&shared)[4096]) {
  for (int i = threadIdx.x; i < 4096; i += blockDim.x) shared[i] = tile.halves[i];
  return {SharedAddress(shared), tile.leading_bytes, tile.stride_bytes,
          static_cast<cuda::Swizzle>(tile.swizzle)};
}

}  // namespace

__global__ void WgmmaRegisters(int* data, int fault) {
  __shared__ uint4 tile[2 * kTileVectors];
  tile[threadIdx.x] = {F16::kOnes, F16::kOnes, F16::kOnes, F16::kOnes};
  FenceSharedForAsync();
  __syncthreads();
  if (fault == 1 && threadIdx.x >= 96) return;
  const MatrixDescriptor b = Unswizzled(tile) + (fault == 2 && threadIdx.x == 77 ? 16 : 0);
  uint32_t a[4] = {F16::kOnes, F16::kOnes, F16::kOnes, F16::kOnes};
  float d[8][4] = {};
  Pin(a);
  Pin(d);
  if (fault != 3) FenceWgmma();
  WriteIf(fault == 4, d[1][1]);
  ReadIf(fault == 5, d[2][2]);
  WriteIf(fault == 6, a[3]);
  Wgmma<F16>(d, a, b);
  CommitWgmma();
  Wgmma<F16>(d, a, b);
  WriteIf(fault == 7, d[7][3]);
  ReadIf(fault == 8, d[0][0]);
  WriteIf(fault == 9, a[0]);
  if (fault == 10) {
    float wider[10][4] = {};
    Pin(wider);
    FenceWgmma();
    wider[0][0] = d[0][0];
    Wgmma<F16>(wider, a, b);
  }
  if (fault == 11) return;
  if (fault != 12) CommitWgmma();
  fault == 13 ? AwaitWgmma<1>() : AwaitWgmma<0>();
  Pin(d);
  data[threadIdx.x] = d[3][0];
}

// Warp 4 fills the tile for the others, and later overwrites it.
__global__ void WgmmaOperands(int* data, int fault) {
  __shared__ uint4 tile[kTileVectors];
  __shared__ uint64_t mbarrier;
  const Mbarrier filled = {SharedAddress(&mbarrier)};
  if (threadIdx.x >= 128) {
    const int lane = threadIdx.x - 128;
    if (fault == 1) FenceSharedForAsync();
    for (int i = lane; i < kTileVectors - 32; i += 32) tile[i] = {};
    cuda::CopyAsync(SharedAddress(tile + kTileVectors - 32 + lane), data + 512);
    cuda::CommitCopies();
    if (fault == 2) FenceSharedForAsync();
    if (fault != 3) cuda::AwaitCopies<0>();
    if (fault == 0 || fault > 2) {
      if (fault != 4 || lane == 0) FenceSharedForAsync();
    }
    cuda::SyncThreadsAt<160>(1);
    if (fault == 5) tile[5] = {1};
    cuda::SyncThreadsAt<160>(2);
    cuda::SyncThreadsAt<160>(3);
    if (fault == 6) tile[6] = {};
    if (lane == 0) {
      filled.Init(1);
      if (fault == 7) cuda::CopyBulk(SharedAddress(tile), data, 16, filled);
    }
    cuda::SyncThreadsAt<64>(4);
    tile[lane] = {};
    return;
  }
  cuda::SyncThreadsAt<160>(1);
  if (fault == -1) FenceSharedForAsync();
  if (fault == 8 && threadIdx.x == 127) tile[8] = {};
  if (fault == 5 || fault == 8) FenceSharedForAsync();
  if (fault != 8) cuda::SyncThreadsAt<160>(2);
  float d[8][4];
  FenceWgmma();
  Wgmma<F16>(d, Unswizzled(tile), Unswizzled(tile) + (fault == 9 ? 16 : 0), false);
  CommitWgmma();
  if (fault == 10 && threadIdx.x == 0) tile[10] = {};
  cuda::SyncThreadsAt<160>(3);
  AwaitWgmma<0>();
  // One warp's wait speaks for the warpgroup.
  if (threadIdx.x < 32) cuda::SyncThreadsAt<64>(4);
}

// Warp 0 passes three rounds of words to warp 1, through one buffer.
__global__ void Handover(int* data, int fault) {
  __shared__ int words[32];
  __shared__ uint64_t mbarriers[2];
  const Mbarrier full = {SharedAddress(mbarriers)};
  const Mbarrier empty = {SharedAddress(mbarriers + 1)};
  const int lane = threadIdx.x % 32;
  if (threadIdx.x == 0) {
    full.Init(fault == 1 ? 2 : fault == 2 ? 0 : 1);
    if (fault != 3) empty.Init(1);
  }
  if (fault != 4) __syncthreads();
  int sum = 0;
  for (int round = 0; round < 3; ++round) {
    if (threadIdx.x < 32) {
      empty.Await(~round & 1);
      words[lane] = round + lane;
      if (fault != 5) __syncwarp();
      if (lane == 0 && fault == 6) full.ExpectAndArrive(16);
      if (lane == 0) full.Arrive();
      continue;
    }
    if (fault == 7) {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;}" ::"r"(
                       full.address),
                   "r"(round & 1)
                   : "memory");
    } else if (lane == 0) {
      full.Await(fault == 8 ? round : round & 1);
    }
    if (fault != 9) __syncwarp();
    sum += words[31 - lane];
    if (fault != 10) __syncwarp();
    if (lane == 0) empty.Arrive();
  }
  if (threadIdx.x >= 32) data[lane] = sum;
}

// Copies data[512...575], in two parts, to the first words.
__global__ void BulkLoad(int* data, int fault) {
  __shared__ __align__(16) int words[64];
  __shared__ uint64_t mbarrier;
  const Mbarrier full = {SharedAddress(&mbarrier)};
  if (threadIdx.x == 0) full.Init(1);
  words[threadIdx.x] = 0;
  if (fault != 1) FenceSharedForAsync();
  __syncthreads();
  if (threadIdx.x == 0) {
    full.ExpectAndArrive(fault == 2 ? 128 : fault == 3 ? 272 : 256);
    cuda::CopyBulk(SharedAddress(words), data + 512, fault == 4 ? 120 : 128, full);
    cuda::CopyBulk(SharedAddress(words + 32), data + (fault == 5 ? 1000 : 544), 128, full);
  }
  __syncthreads();
  if (fault == 6) words[threadIdx.x] = 1;
  if (fault != 7) full.Await(fault == 8);
  data[threadIdx.x] = words[threadIdx.x];
}

__global__ void BulkStore(int* data, int fault) {
  __shared__ __align__(16) int words[64];
  words[threadIdx.x] = threadIdx.x;
  if (fault != 1) FenceSharedForAsync();
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" ::"l"(data),
                 "r"(SharedAddress(words))
                 : "memory");
    if (fault != 2) asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    if (fault != 3) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
  if (fault == 3) return;
  __syncthreads();
  static_cast<volatile int*>(words)[threadIdx.x] = 0;
}

// The block begins with 168 registers for each thread.
__global__ void __launch_bounds__(384, 1) TradeRegisters(int* data, int fault) {
  if (threadIdx.x < 128) {
    if (fault == 1 || (fault == 2 && threadIdx.x < 32)) return;
    cuda::GiveUpRegisters<40>();
    if (fault == 3) cuda::GiveUpRegisters<48>();
    return;
  }
  fault == 4 ? cuda::TakeRegisters<240>() : cuda::TakeRegisters<232>();
  if (fault == 5) cuda::TakeRegisters<224>();
  data[threadIdx.x] = 1;
}

__global__ void TradeWithoutBounds(int* /*data*/, int fault) {
  if (fault == 1) cuda::GiveUpRegisters<40>();
}

// Each block arrives at the other's mbarrier.
__global__ void Cluster(int* data, int fault) {
  __shared__ uint64_t mbarrier;
  const Mbarrier own = {SharedAddress(&mbarrier)};
  if (threadIdx.x == 0) own.Init(32);
  fault == 1 ? __syncthreads() : SyncCluster();
  if (fault == 2) {
    if (blockIdx.x == 1) return;
    SyncCluster();
  }
  asm volatile(
      "{.reg .b32 other; mapa.shared::cluster.u32 other, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [other];}" ::"r"(own.address),
      "r"(fault == 3 ? 2 : blockIdx.x ^ 1)
      : "memory");
  own.Await(0);
  data[blockIdx.x] = 1;
}

__global__ void MultiplyTiles(const Tile* a, const Tile* b, const uint32_t* plain_a,
                              bool transposed_b, float* product) {
  __shared__ __align__(1024) uint16_t shared[2][4096];
  const MatrixDescriptor shared_a = Stage(*a, shared[0]);
  const MatrixDescriptor shared_b = Stage(*b, shared[1]);
  FenceSharedForAsync();
  __syncthreads();
  const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const int pair = threadIdx.x % 4;
  uint32_t held_a[4];
  for (int i = 0; i < 4; ++i) held_a[i] = plain_a[(row + i % 2 * 8) * 8 + i / 2 * 4 + pair];
  float d[8][4];
  Pin(held_a);
  if (transposed_b) {
    FenceWgmma();
    Wgmma<F16, true>(d, shared_a, shared_b, false);
    Wgmma<F16, true>(d, held_a, shared_b);
  } else {
    FenceWgmma();
    Wgmma<F16>(d, shared_a, shared_b, false);
    Wgmma<F16>(d, held_a, shared_b);
  }
  CommitWgmma();
  asm volatile("{.reg .f32 x; ex2.approx.f32 x, 0f00000000;}");  // Work under the wgmmas.
  AwaitWgmma<0>();
  Pin(d);
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    product[(row + i / 2 % 2 * 8) * 64 + i / 4 * 8 + 2 * pair + i % 2] = d[i / 4][i % 4];
  }
}

}  // namespace weft::gpusim::planted
