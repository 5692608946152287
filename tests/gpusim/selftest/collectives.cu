#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "tests/gpusim/selftest/instructions.h"

namespace weft::gpusim {
namespace {

__device__ uint32_t SharedAddress(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void CopyAndWait(void* to, const void* from, int bytes) {
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 16, %2;\ncp.async.wait_all;" ::"r"(SharedAddress(to)),
      "l"(from), "r"(bytes)
      : "memory");
}

template <bool kBfloat>
__device__ void Multiply(const uint16_t* a, const uint16_t* b, float* out) {
  __shared__ alignas(16) uint16_t a_tile[16][16];
  __shared__ alignas(16) uint16_t b_tile[16][8];
  const int lane = threadIdx.x;
  CopyAndWait(&a_tile[lane / 2][lane % 2 * 8], a + 8 * lane, 16);
  if (lane < 16) CopyAndWait(b_tile[lane], b + 8 * lane, 16);
  __syncwarp();
  uint32_t r[6];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(SharedAddress(&a_tile[lane % 16][lane / 16 * 8])));
  asm volatile("ldmatrix.sync.aligned.x2.trans.m8n8.shared.b16 {%0,%1}, [%2];"
               : "=r"(r[4]), "=r"(r[5])
               : "r"(SharedAddress(b_tile[lane % 16])));
  float d[4] = {1, 1, 1, 1};
#define MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
      : "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(r[4]), "r"(r[5]))
  if constexpr (kBfloat) {
    MMA("bf16");
  } else {
    MMA("f16");
  }
  for (int i = 0; i < 4; ++i) out[i / 2 * 64 + 2 * lane + i % 2] = d[i];
}

}  // namespace

__global__ void Exchange(const int* values, int* out) {
  const int lane = threadIdx.x;
  int value;
  asm volatile(
      "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      "prefetch.global.L2 [%1];"
      "ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.s32 %0, [%1], policy;}"
      : "=r"(value)
      : "l"(values + lane));
  const unsigned own_half = lane < 16 ? 0xFFFF : 0xFFFF0000;
  const int results[kExchanges] = {__shfl_sync(~0u, value, 3 * lane, 8),
                                   __shfl_up_sync(~0u, value, 3, 16),
                                   __shfl_down_sync(~0u, value, 5),
                                   __shfl_xor_sync(own_half, value, 9),
                                   static_cast<int>(__ballot_sync(own_half, value > 0)),
                                   __all_sync(own_half, lane != 20),
                                   __any_sync(own_half, lane == 20),
                                   static_cast<int>(__match_any_sync(~0u, value % 3)),
                                   __reduce_add_sync(own_half, value),
                                   __reduce_min_sync(~0u, value),
                                   __syncthreads_count(value > 0),
                                   __syncthreads_and(lane != 20)};
  for (int i = 0; i < kExchanges; ++i) out[32 * i + lane] = results[i];
}

__global__ void MultiplyF16(const uint16_t* a, const uint16_t* b, float* out) {
  Multiply<false>(a, b, out);
}

__global__ void MultiplyBF16(const uint16_t* a, const uint16_t* b, float* out) {
  Multiply<true>(a, b, out);
}

__global__ void CopyPadded(const uint8_t* source, uint8_t* out) {
  __shared__ uint4 tile[17];
  CopyAndWait(&tile[threadIdx.x], source, threadIdx.x);
  reinterpret_cast<uint4*>(out)[threadIdx.x] = tile[threadIdx.x];
}

__global__ void Accumulate(const int* values, long long* totals) {
  const long long value = values[blockIdx.x * blockDim.x + threadIdx.x];
  atomicAdd(reinterpret_cast<unsigned long long*>(totals), value);
  atomicMin(totals + 1, value);
  atomicMax(totals + 2, value);
  atomicOr(totals + 3, value);
  atomicXor(totals + 4, value);
  atomicInc(reinterpret_cast<unsigned*>(totals + 5), 6);
}

__global__ void CubSum(const int* values, int count, int* sum) {
  using Reduce = cub::BlockReduce<int, 256>;
  __shared__ Reduce::TempStorage storage;
  const int first = blockIdx.x * 256;
  const int value = first + threadIdx.x < count ? values[first + threadIdx.x] : 1000000;
  const int total = Reduce(storage).Sum(value, min(256, count - first));
  if (threadIdx.x == 0) atomicAdd(sum, total);
}

__global__ void CubSortAndScan(int* values) {
  using Sort = cub::BlockRadixSort<int, 128, 2>;
  using Scan = cub::BlockScan<int, 128>;
  __shared__ Sort::TempStorage for_sort;
  __shared__ Scan::TempStorage for_scan;
  int own[2] = {values[2 * threadIdx.x], values[2 * threadIdx.x + 1]};
  Sort(for_sort).Sort(own);
  Scan(for_scan).InclusiveSum(own, own);
  values[2 * threadIdx.x] = own[0];
  values[2 * threadIdx.x + 1] = own[1];
}

}  // namespace weft::gpusim
