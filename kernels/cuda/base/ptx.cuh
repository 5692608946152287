// Small named wrappers around the PTX that the kernels share.
#pragma once

#include <cstdint>

namespace weft::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFFu;

// Before this call a kernel may read only what no kernel writes (weights, the batch), and may write
// no global memory. Even a launch with nothing to do makes the call in some block: the next kernel
// waits for this one alone, and relies on it to have waited for the rest.
__device__ __forceinline__ void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this or ended, the next kernel's blocks may start, and run up to
// their own AwaitEarlierKernels().
__device__ __forceinline__ void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// A barrier for `kThreads` of the block's threads, in whole warps. __syncthreads() is barrier 0.
template <int kThreads>
__device__ __forceinline__ void SyncThreadsAt(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}

// The same, which also tells each thread whether any of them passed true.
template <int kThreads>
__device__ __forceinline__ bool SyncThreadsOrAt(int barrier, bool value) {
  int any;
  asm volatile(
      "{.reg .pred p, q; setp.ne.b32 p, %3, 0; bar.red.or.pred q, %1, %2, p; selp.b32 %0, 1, 0, q;}"
      : "=r"(any)
      : "r"(barrier), "n"(kThreads), "r"(int{value})
      : "memory");
  return any != 0;
}

// Starts a copy of 16 bytes from global to shared memory, past L1.
__device__ __forceinline__ void CopyAsync(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// The same if `wanted`. Otherwise it reads nothing and writes zeros.
__device__ __forceinline__ void CopyAsyncOrZero(uint32_t to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(wanted ? 16 : 0)
               : "memory");
}

// The same if `wanted`, and otherwise nothing, without a branch.
__device__ __forceinline__ void CopyAsyncIf(bool wanted, uint32_t to, const void* from) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(
          to),
      "l"(from), "r"(int{wanted})
      : "memory");
}

// The same for 8 bytes, which go through L1.
__device__ __forceinline__ void CopyAsync8OrZero(uint32_t to, const void* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from),
               "r"(wanted ? 8 : 0)
               : "memory");
}

// Closes a group of this thread's copies.
__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until at most `kPending` of this thread's groups are in flight.
template <int kPending>
__device__ __forceinline__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Loads four words.
__device__ __forceinline__ void LoadShared(uint32_t* to, uint32_t address) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

template <int kWords>
__device__ __forceinline__ void LoadSharedWords(uint32_t (&to)[2], uint32_t address) {
  if constexpr (kWords == 1) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(to[0]) : "r"(address) : "memory");
  } else {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(address)
                 : "memory");
  }
}

// Loads four words if `wanted`, without a branch that would cut a main loop in two.
__device__ __forceinline__ void LoadSharedIf(bool wanted, uint32_t* to, uint32_t address) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];}"
               : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])
               : "r"(address), "r"(int{wanted})
               : "memory");
}

// Counts one of `expected` arrivals and returns how many came before; the last resets the count.
// Between two barriers, one thread's call publishes its block's writes and acquires those of the
// blocks that came before.
__device__ __forceinline__ int ArriveAndWrap(uint32_t* count, int expected) {
  int before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(__cvta_generic_to_global(count)), "r"(expected - 1)
               : "memory");
  return before;
}

// After a barrier, adds to a count and publishes the block's writes with it.
__device__ __forceinline__ void AddAndPublish(uint32_t* count, int amount) {
  asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(__cvta_generic_to_global(count)),
               "r"(amount)
               : "memory");
}

// Before a barrier, waits for a count to reach `least` and acquires what was published with it.
__device__ __forceinline__ void AwaitCount(const uint32_t* count, int least) {
  int seen;
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                 : "=r"(seen)
                 : "l"(__cvta_generic_to_global(count))
                 : "memory");
  } while (seen < least);
}

__device__ __forceinline__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// Each half of a pair, twice over. As operands of FmaPairs they cost no instruction.
__device__ __forceinline__ void Splat(uint32_t pair, uint32_t& lows, uint32_t& highs) {
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; mov.b32 %0, {a, a}; mov.b32 %1, {b, b};}"
      : "=r"(lows), "=r"(highs)
      : "r"(pair));
}

// Loads four 8x8 matrices of 16-bit values. Lane 8m + r gives the address of row r of matrix m, and
// lane 4r + c receives columns 2c and 2c + 1 of row r of each.
__device__ __forceinline__ void LoadMatrices(uint32_t (&to)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row_address)
               : "memory");
}

// Lane 4r + c receives rows 2c and 2c + 1 of column r instead.
__device__ __forceinline__ void LoadMatricesTransposed(uint32_t (&to)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row_address)
               : "memory");
}

// Exactly 1 at 0, and 0 at -infinity.
__device__ __forceinline__ float Exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// The two 16-bit formats. A uint32_t holds a pair, with the first value in its low half.
//
// Mma adds a (16x16) times b (16x8) to c (16x8). For lane 4r + q, with k = 2q:
//   a[0] is row r, columns k and k + 1; a[1] is 8 rows down; a[2] and a[3] are 8 columns right.
//   b0 is rows k and k + 1 of column r; b1 is 8 rows down.
//   c[0] and c[1] are row r, columns k and k + 1; c[2] and c[3] are 8 rows down.
struct F16 {
  static constexpr uint32_t kOnes = 0x3C003C00;

  static __device__ __forceinline__ float ToFloat(uint16_t half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
  }
  static __device__ __forceinline__ uint32_t Pack(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
  }
  static __device__ __forceinline__ uint32_t FmaPairs(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t pair;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
  }
  static __device__ __forceinline__ void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                             uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
};

struct BF16 {
  static constexpr uint32_t kOnes = 0x3F803F80;

  static __device__ __forceinline__ float ToFloat(uint16_t half) {
    return __uint_as_float(uint32_t{half} << 16);
  }
  static __device__ __forceinline__ uint32_t Pack(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
  }
  static __device__ __forceinline__ uint32_t FmaPairs(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t pair;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
  }
  static __device__ __forceinline__ void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                             uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
};

template <typename Half>
__device__ __forceinline__ uint16_t ToHalf(float value) {
  return static_cast<uint16_t>(Half::Pack(value, 0));
}

template <typename Half>
__device__ __forceinline__ float2 Unpack(uint32_t pair) {
  return {Half::ToFloat(static_cast<uint16_t>(pair)),
          Half::ToFloat(static_cast<uint16_t>(pair >> 16))};
}

}  // namespace weft::cuda
