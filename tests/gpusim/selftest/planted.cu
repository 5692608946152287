#include "tests/gpusim/selftest/planted.h"

namespace weft::gpusim::planted {
namespace {

__device__ void CopyAsync(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;\ncp.async.commit_group;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(to))),
               "l"(from)
               : "memory");
}

__device__ void SumParts(int* data, bool bypass_cache) {
  int sum = 0;
  for (int block = 0; block < gridDim.x; ++block) {
    int* part = data + 64 * (block + 1) + 40;
    sum += bypass_cache ? __ldcg(part) : *part;
  }
  data[1] = sum;
  data[0] = 0;
}

template <typename T>
__device__ void ReadStrided(const T* source, int* out, int stride, int rounds) {
  __shared__ T tile[1024];
  T last = {};
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    tile[threadIdx.x * stride] = source[threadIdx.x * stride];
    __syncwarp();
    last = tile[(threadIdx.x ^ 1) * stride];
    __syncwarp();
  }
  reinterpret_cast<T*>(out)[threadIdx.x] = last;
}

}  // namespace

const int kGlobalAccessLine = __LINE__ + 3;
__global__ void GlobalAccess(int* data, int fault) {
  const int offset = fault == 1 ? kWords : fault == 2 ? -4 : fault == 3 ? 2 : kWords - 4;
  __stwb(reinterpret_cast<int4*>(data + offset), make_int4(1, 2, 3, 4));
}

__global__ void SharedAccess(int* data, int fault) {
  __shared__ int first[33];
  __shared__ int second[32];
  extern __shared__ int dynamic[];
  first[threadIdx.x + 1 + (fault == 1)] = 1;
  second[threadIdx.x] = 2;
  dynamic[threadIdx.x + 32 + (fault == 2)] = 3;
  __syncthreads();
  const int2 pair = *reinterpret_cast<int2*>(dynamic + 32 + (fault == 3));
  data[threadIdx.x] = first[32 - threadIdx.x] + second[31 - threadIdx.x] + pair.x * pair.y;
}

__global__ void LocalAccess(int* data, int fault) {
  int values[8];
  for (int i = 0; i < 8; ++i) values[i] = data[i];
  data[8] = values[values[0] + 7 + fault];
}

__global__ void BetweenWarps(int* data, int fault) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (fault != 1) __syncthreads();
  if (threadIdx.x < 32) data[threadIdx.x] = tile[threadIdx.x + 32];
  if (fault != 2) __syncthreads();
  tile[fault == 3 ? threadIdx.x % 32 : threadIdx.x] = 100 + threadIdx.x;
  __syncthreads();
  data[threadIdx.x] += tile[0];
}

__global__ void BetweenLanes(int* data, int fault) {
  __shared__ short halves[32];
  volatile short* tile = halves;
  const unsigned own_half = threadIdx.x < 16 ? 0xFFFF : 0xFFFF0000;
  tile[threadIdx.x] = threadIdx.x;
  if (fault != 1) __syncwarp(own_half);
  data[threadIdx.x] = tile[threadIdx.x ^ (fault == 2 ? 16 : 1)];
  if (fault != 3) __syncwarp();
  tile[threadIdx.x] = 100;
  __syncwarp();
  tile[0] = fault == 4 ? threadIdx.x : 7;
}

// Warp 0 hands a value to warp 1. Warp 2 is no part of that.
__global__ void NamedBarriers(int* data, int fault) {
  __shared__ int tile[32];
  const int warp = threadIdx.x / 32;
  if (warp == 0) {
    tile[threadIdx.x] = 1;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
    if (fault == 1) tile[threadIdx.x] = 2;
  }
  if (warp == 1) asm volatile("bar.sync 1, %0;" ::"r"(fault == 3 ? 96 : 64) : "memory");
  if (warp == 1 || (warp == 2 && fault == 2)) data[threadIdx.x] = tile[threadIdx.x % 32];
  if (fault == 4 && warp == 2) asm volatile("bar.sync 2, 64;" ::: "memory");
}

__global__ void SharedAtomics(int* data, int fault) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  if (fault != 1) __syncthreads();
  atomicAdd(&total, 1);
  if (fault != 2) __syncthreads();
  data[threadIdx.x] = total;
}

__global__ void AsyncCopies(int* data, int fault) {
  __shared__ int4 tile[2][64];
  CopyAsync(&tile[0][threadIdx.x], data + 4 * threadIdx.x);
  CopyAsync(&tile[1][threadIdx.x], data + 4 * threadIdx.x);
  if (fault == 3) __syncthreads();
  if (fault != 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
  if (fault == 3) asm volatile("cp.async.wait_all;" ::: "memory");
  if (fault != 3) __syncthreads();
  data[512 + threadIdx.x] = tile[fault == 2][threadIdx.x ^ 1].x;
  if (fault != 4) __syncwarp();
  CopyAsync(&tile[0][threadIdx.x], data);
}

__global__ void BetweenBlocks(int* data, int fault) {
  const int own = blockIdx.x * 64 + threadIdx.x;
  reinterpret_cast<char*>(data + 512)[fault == 1 ? threadIdx.x : threadIdx.x * 2 + blockIdx.x] = 1;
  data[own] = 1;
  if (fault != 3) __syncthreads();
  data[256 + own] = fault == 4 ? __ldg(data + own) : data[own ^ (fault == 2 ? 64 : 32)];
}

__global__ void LastBlockMerges(int* data, int fault) {
  data[64 * (blockIdx.x + 1) + threadIdx.x] = blockIdx.x;
  if (fault == 2) __threadfence_block();
  if (fault != 1 && fault != 2) __threadfence();
  if (fault != 3) __syncthreads();
  if (threadIdx.x != 0 || atomicAdd(data, 1) != gridDim.x - 1) return;
  if (fault != 4) __threadfence();
  SumParts(data, false);
}

__global__ void OneThreadPublishes(int* data, int fault) {
  data[64 * (blockIdx.x + 1) + threadIdx.x] = blockIdx.x;
  if (fault != 1) __syncthreads();
  int arrived = -1;
  if (threadIdx.x == 0 && fault == 2) arrived = atomicAdd(data, 1);
  if (threadIdx.x == 0 && fault != 2) {
    asm volatile("atom.acq_rel.gpu.add.s32 %0, [%1], 1;" : "=r"(arrived) : "l"(data) : "memory");
  }
  if (__syncthreads_or(arrived == gridDim.x - 1) && threadIdx.x == 33) SumParts(data, true);
}

__global__ void Divergence(int* data, int fault) {
  if (fault == 1 && threadIdx.x % 2 == 0) return;
  if (fault == 2 && threadIdx.x < 32) asm volatile("bar.sync 0; // One place." ::: "memory");
  __syncthreads();
  if (fault == 3 && threadIdx.x % 32 >= 16) return;
  if (fault != 4 || threadIdx.x % 32 < 16) {
    data[threadIdx.x] = __shfl_xor_sync(fault == 5 ? 0xFFFF : ~0u, threadIdx.x, 16);
  }
  if (fault == 4) __syncthreads();
}

__global__ void Stops(int* data, int fault) {
  if (fault == 1) __trap();
  while (fault == 2 && __ldcv(data) == 0) asm volatile("" ::: "memory");
}

__global__ void UnknownInstruction(int* data) { asm("dp4a.s32.s32 %0, %0, %0, %0;" : "+r"(*data)); }

__global__ void UnknownModifier(float* data) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(data[0]) : "f"(data[1]));
}

__global__ void FusibleProduct(unsigned* data) {
  asm("{.reg .b32 p, q; mul.f16x2 p, %0, %1; mov.b32 q, p; add.f16x2 %0, q, %1;}"
      : "+r"(data[0])
      : "r"(data[1]));
}

__global__ void RoundedProduct(unsigned* data) {
  asm("{.reg .b32 p; mul.rn.f16x2 p, %0, %1; add.f16x2 %0, p, %1;}" : "+r"(data[0]) : "r"(data[1]));
  data[2] = __float_as_uint(__uint_as_float(data[3]) * __uint_as_float(data[4]) + 1);
}

__global__ void __launch_bounds__(256) Add(int* data, int amount) { data[threadIdx.x] += amount; }

__global__ void RecordOrder(int* data) { data[1 + atomicAdd(data, 1)] = blockIdx.x; }

__global__ void CopyUnwrittenShared(int* data) {
  extern __shared__ int unwritten[];
  data[blockIdx.x] = unwritten[0];
  unwritten[0] = 0;
}

__global__ void StridedWords(const int* source, int* out, int stride, int rounds) {
  ReadStrided(source, out, stride, rounds);
}

__global__ void StridedVectors(const int4* source, int* out, int stride, int rounds) {
  ReadStrided(source, out, stride, rounds);
}

__global__ void TwoMmas(float* out, int working_blocks) {
  if (blockIdx.x >= working_blocks) return;
  float sum[4] = {};
  for (int i = 0; i < 2; ++i) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, "
        "{%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(0x3C003C00));
  }
  if (blockIdx.x == 0) out[threadIdx.x] = sum[0];
}

}  // namespace weft::gpusim::planted
