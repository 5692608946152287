// Small named wrappers around the PTX that only sm_90a has. Addresses of shared memory are those of
// SharedAddress().
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/base/ptx.cuh"

namespace weft::cuda {

// Four consecutive warps, from a multiple of four.
inline constexpr int kWarpgroupSize = 4 * kWarpSize;

// A whole warpgroup calls these, to set how many registers each of its threads has. Taking waits
// until others of the block have given up enough.
template <int kKept>
__device__ __forceinline__ void GiveUpRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kKept));
}
template <int kTotal>
__device__ __forceinline__ void TakeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kTotal));
}

// Shows this thread's writes to shared memory, finished CopyAsync()s among them, to wgmma and to
// bulk copies. The writer calls it before the barrier that hands the bytes over, or the reader
// after.
__device__ __forceinline__ void FenceSharedForAsync() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Counts this warp among the `kThreads` of a SyncThreadsAt(), without waiting.
template <int kThreads>
__device__ __forceinline__ void ArriveAt(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}

// A barrier in shared memory. A phase ends once all its arrivals and all its expected bytes are in.
struct Mbarrier {
  static constexpr int kBytes = 8;

  // One thread calls this, and then FenceSharedForAsync(), before a barrier of the whole block.
  __device__ __forceinline__ void Init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  __device__ __forceinline__ void Arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // Makes the phase wait for `bytes` of bulk copies too. The caller must not have arrived yet.
  __device__ __forceinline__ void Expect(int bytes) const {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  __device__ __forceinline__ void ExpectAndArrive(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // Waits for the end of the latest phase with this parity. The first phase has parity 0, so on a
  // fresh barrier a wait for parity 1 passes at once.
  __device__ __forceinline__ void Await(int parity) const {
    uint32_t ended;
    do {
      asm volatile(
          "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
          "selp.b32 %0, 1, 0, p;}"
          : "=r"(ended)
          : "r"(address), "r"(parity)
          : "memory");
    } while (ended == 0);
  }

  uint32_t address;
};

// Starts a copy from global to shared memory, whose bytes count toward `barrier`. The size and both
// addresses are multiples of 16.
__device__ __forceinline__ void CopyBulk(uint32_t to, const void* from, int bytes,
                                         Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(barrier.address)
      : "memory");
}

// The width of a tile's rows in bytes. A row's 16-byte vectors are exchanged by XOR with the bits
// of the address from bit 7 up, so a tile is aligned to eight of its rows.
enum class Swizzle : uint64_t { kNone = 0, k128 = 1, k64 = 2, k32 = 3 };

// How wgmma finds an operand in shared memory. With k contiguous, `stride_bytes` lie between groups
// of 8 rows, and `leading_bytes` between the two halves of k, unless the tile is swizzled.
struct MatrixDescriptor {
  __device__ __forceinline__ MatrixDescriptor(uint32_t address, uint32_t leading_bytes,
                                              uint32_t stride_bytes, Swizzle swizzle)
      : low((address & 0x3FFFF) >> 4 | leading_bytes >> 4 << 16),
        high(stride_bytes >> 4 | static_cast<uint32_t>(swizzle) << 30) {}

  __device__ __forceinline__ MatrixDescriptor operator+(int bytes) const {
    MatrixDescriptor moved = *this;
    moved.low += bytes >> 4;
    return moved;
  }
  __device__ __forceinline__ uint64_t bits() const { return uint64_t{high} << 32 | low; }

  uint32_t low;
  uint32_t high;
};

// The compiler does not know that a wgmma goes on using its registers. This keeps it from moving
// other code that touches them past this place: call it before FenceWgmma() for what was written,
// and after AwaitWgmma() for what will be read.
__device__ __forceinline__ void Pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void Pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }
template <typename Element, int kCount>
__device__ __forceinline__ void Pin(Element (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) Pin(values[i]);
}

// Comes before the first wgmma, and before any whose registers other code has touched.
__device__ __forceinline__ void FenceWgmma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Closes a group of wgmmas.
__device__ __forceinline__ void CommitWgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `kPending` groups are in flight. Until then, a group's registers and its
// operands in shared memory are off limits.
template <int kPending>
__device__ __forceinline__ void AwaitWgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// An asm statement must spell out each of its operands, so every width has its own lists.
// clang-format off
#define WEFT_NAMES_8 "%0, %1, %2, %3"
#define WEFT_NAMES_64 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WEFT_NAMES_80 WEFT_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define WEFT_NAMES_88 WEFT_NAMES_80 ", %40, %41, %42, %43"
#define WEFT_NAMES_96 WEFT_NAMES_88 ", %44, %45, %46, %47"
#define WEFT_NAMES_128 WEFT_NAMES_96 \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define WEFT_OCTET(i) "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3])
#define WEFT_SUMS_8 WEFT_OCTET(0)
#define WEFT_SUMS_64 WEFT_OCTET(0), WEFT_OCTET(1), WEFT_OCTET(2), WEFT_OCTET(3), \
    WEFT_OCTET(4), WEFT_OCTET(5), WEFT_OCTET(6), WEFT_OCTET(7)
#define WEFT_SUMS_80 WEFT_SUMS_64, WEFT_OCTET(8), WEFT_OCTET(9)
#define WEFT_SUMS_88 WEFT_SUMS_80, WEFT_OCTET(10)
#define WEFT_SUMS_96 WEFT_SUMS_88, WEFT_OCTET(11)
#define WEFT_SUMS_128 WEFT_SUMS_96, WEFT_OCTET(12), WEFT_OCTET(13), WEFT_OCTET(14), WEFT_OCTET(15)

// After the width come the numbers of the operands that follow the sums.
#define WEFT_WGMMA_OF(TYPES, N, B, ADDS, TRANSPOSED, A0, A1, A2, A3)                            \
  if constexpr (std::is_same_v<A, MatrixDescriptor>) {                                          \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %" #ADDS ", 0; "                                \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPES " {" WEFT_NAMES_##N    \
                 "}, %" #A0 ", %" #B ", p, 1, 1, 0, %" #TRANSPOSED ";}"                         \
                 : WEFT_SUMS_##N                                                                \
                 : "l"(b.bits()), "r"(int{adds}), "n"(int{kTransposed}), "l"(a.bits()));        \
  } else {                                                                                      \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %" #ADDS ", 0; "                                \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPES " {" WEFT_NAMES_##N    \
                 "}, {%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", p, 1, 1, %" #TRANSPOSED \
                 ";}"                                                                           \
                 : WEFT_SUMS_##N                                                                \
                 : "l"(b.bits()), "r"(int{adds}), "n"(int{kTransposed}),                        \
                   "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                 \
  }
#define WEFT_WGMMA(N, ...)                                  \
  if constexpr (8 * kOctets == N) {                         \
    if constexpr (std::is_same_v<Half, F16>) {              \
      WEFT_WGMMA_OF("f16.f16", N, __VA_ARGS__)              \
    } else {                                                \
      WEFT_WGMMA_OF("bf16.bf16", N, __VA_ARGS__)            \
    }                                                       \
  }
// clang-format on

// A whole warpgroup starts d = a (64 x 16) * b (16 x 8 * kOctets), plus d if `adds`.
//
// Warp w has rows 16w to 16w + 15. Each d[i] is laid out as Half::Mma's c, for 8 columns. `a` is a
// MatrixDescriptor, or four registers laid out as Half::Mma's a. k is contiguous in b, unless
// kTransposed.
template <typename Half, bool kTransposed = false, int kOctets, typename A>
__device__ __forceinline__ void Wgmma(float (&d)[kOctets][4], const A& a, MatrixDescriptor b,
                                      bool adds = true) {
  static_assert(kOctets == 1 || kOctets == 8 || (kOctets >= 10 && kOctets <= 12) || kOctets == 16);
  WEFT_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
  WEFT_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
  WEFT_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
  WEFT_WGMMA(88, 44, 45, 46, 47, 48, 49, 50)
  WEFT_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
  WEFT_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
}

}  // namespace weft::cuda
