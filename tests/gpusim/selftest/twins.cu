#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>

#include "tests/gpusim/selftest/instructions.h"

namespace weft::gpusim {
namespace {

using u32 = uint32_t;
using u64 = uint64_t;

#ifdef __CUDA_ARCH__
#define EITHER(device, host) (device)
#else
#define EITHER(device, host) (host)
#endif

#define BOTH __host__ __device__ __forceinline__

BOTH float F(u64 bits) { return std::bit_cast<float>(static_cast<u32>(bits)); }
BOTH __half H(u64 bits) { return __half_raw{static_cast<uint16_t>(bits)}; }
BOTH __nv_bfloat16 B(u64 bits) { return __nv_bfloat16_raw{static_cast<uint16_t>(bits)}; }
BOTH __half2 H2(u64 bits) { return {H(bits), H(bits >> 16)}; }
BOTH __nv_bfloat162 B2(u64 bits) { return {B(bits), B(bits >> 16)}; }
BOTH float Small(u64 bits) { return static_cast<int16_t>(bits) / 1024.0f; }

// All NaNs are alike.
BOTH u64 Bits(float x) { return x != x ? ~0u : std::bit_cast<u32>(x); }
BOTH u64 Bits(double x) { return x != x ? ~0u : std::bit_cast<u64>(x); }
BOTH u64 Bits(__half x) { return Bits(__half2float(x)); }
BOTH u64 Bits(__nv_bfloat16 x) { return Bits(__bfloat162float(x)); }
BOTH u64 Bits(__half2 x) { return Bits(x.x) << 32 | Bits(x.y); }
BOTH u64 Bits(__nv_bfloat162 x) { return Bits(x.x) << 32 | Bits(x.y); }

template <typename... Values>
BOTH u64 Mix(Values... values) {
  u64 mixed = 0;
  ((mixed = (mixed ^ mixed >> 29) * 0x9E3779B97F4A7C15 + static_cast<u64>(values)), ...);
  return mixed;
}

template <typename T>
BOTH u64 Arithmetic(T a, T b, u32 count) {
  const T divisor = b == 0 || b == static_cast<T>(-1) ? 3 : b;
  const int shift = count % (8 * sizeof(T));
  return Mix(a / divisor, a % divisor, a / 7, a < b ? a : b, a > b ? a : b, a >> shift,
             static_cast<T>(static_cast<u64>(a) << shift), a <= b, a == b, a >> 3 & 0x1F, ~a & b);
}

// Lanes part and meet in every way, around an array that must live in local memory.
BOTH u64 Wander(u64 a, u64 b) {
  u32 seen[8] = {};
  for (u32 n = a % 97 + 1, steps = 0; n != 1 && steps < b % 50; ++steps) {
    n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    if (n % 5 == 0) continue;
    for (u32 i = 0; i < n % 4; ++i) seen[(n + i) % 8] += steps;
    if (seen[n % 8] > 100) return steps;
  }
  return Mix(seen[0], seen[a % 8], seen[b % 8]);
}

// The neighbour of an exact value toward minus infinity.
[[maybe_unused]] float RoundedDown(long double exact) {
  const auto nearest = static_cast<float>(exact);
  return nearest > exact ? std::nextafter(nearest, -INFINITY) : nearest;
}

u32 PermuteBytes(u64 bytes, u32 selectors) {
  u32 result = 0;
  for (int i = 3; i >= 0; --i) {
    const auto byte = static_cast<int8_t>(bytes >> 8 * (selectors >> 4 * i & 7));
    result = result << 8 | static_cast<uint8_t>(selectors >> 4 * i & 8 ? byte >> 7 : byte);
  }
  return result;
}

[[maybe_unused]] __device__ u64 BitInstructions(u32 a, u32 b, u32 c) {
  u32 r[5];
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(r[0]) : "r"(a), "r"(b), "r"(c));
  asm("lop3.b32 %0, %1, %2, %3, 0x1E;" : "=r"(r[1]) : "r"(a), "r"(b), "r"(c));
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(r[2]) : "r"(a), "r"(b), "r"(c));
  asm("bfe.s32 %0, %1, 5, 9;" : "=r"(r[3]) : "r"(a));
  asm("shl.b32 %0, %1, %2;" : "=r"(r[4]) : "r"(a), "r"(c % 64));
  return Mix(r[0], r[1], r[2], r[3], r[4], __popc(a), __clz(a), __ffs(a), __funnelshift_l(a, b, c));
}

[[maybe_unused]] u64 PlainBits(u32 a, u32 b, u32 c) {
  const u64 both = u64{b} << 32 | a;
  return Mix((a & b) | c, a ^ (b | c), PermuteBytes(both, c), u32(static_cast<int>(a << 18) >> 23),
             u32(u64{a} << c % 64), std::popcount(a), std::countl_zero(a), __builtin_ffs(a),
             both << c % 32 >> 32);
}

// A double holds the exact result wherever a half's rounding could depend on it.
[[maybe_unused]] __half PlainFma(__half a, __half b, __half c) {
  return __double2half(double{__half2float(a)} * __half2float(b) + __half2float(c));
}

// clang-format off
#define TWINS(X) \
  X(Int16, 0, Mix(Arithmetic<int16_t>(a, b, c), Arithmetic<uint16_t>(a, b, c))) \
  X(Int32, 0, Mix(Arithmetic<int32_t>(a, b, c), Arithmetic<u32>(a, b, c))) \
  X(Int64, 0, Mix(Arithmetic<int64_t>(a, b, c), Arithmetic<u64>(a, b, c))) \
  X(Products, 0, Mix(u32(a) * u32(b) + u32(c), int64_t{int(a)} * int(b), u64{u32(a)} * u32(b), \
                      EITHER(__umul64hi(a, b), __uint128_t{a} * b >> 64), int8_t(a), uint8_t(b))) \
  X(BitFields, 0, EITHER(BitInstructions(a, b, c), PlainBits(a, b, c))) \
  X(Branches, 0, Wander(a, b)) \
  X(Floats, 0, Mix(Bits(F(a) + F(b)), Bits(F(a) * F(b) - F(c)), Bits(fmaf(F(a), F(b), F(c))), \
                    Bits(F(a) / F(b)), Bits(sqrtf(F(a))), Bits(-fabsf(F(a))), \
                    Bits(copysignf(F(a), F(b))))) \
  X(Comparisons, 0, Mix(F(a) < F(b), !(F(a) < F(b)), F(a) >= F(b), F(a) != F(b), F(a) == F(b), \
                         Bits(fmaxf(F(a) * 1.5f, Small(b) + 1e-4f)), \
                         Bits(fminf(Small(a) + 1e-4f, F(b) * 1.5f)))) \
  X(Doubles, 0, Mix(Bits(double{F(a)} / F(b) + 0.1), Bits(float(std::bit_cast<double>(c))))) \
  X(RoundingDown, 0, Bits(EITHER(__fmaf_rd(Small(a), Small(b), 0.1f), \
                                  RoundedDown(1.0L * Small(a) * Small(b) + 0.1f)))) \
  X(IntegerCasts, 0, Mix(Bits(float(int(a))), Bits(float(u32(a))), Bits(float(a)), int(Small(a)), \
                          u64(fabsf(Small(b)) * 1e17f), Bits(floorf(F(a))), Bits(ceilf(F(a))), \
                          Bits(rintf(Small(a) * 512)), Bits(truncf(F(a))))) \
  X(ToHalves, 0, Mix(Bits(__floats2half2_rn(F(a), F(b))), Bits(__float2half_rn(F(c))), \
                      Bits(__float2half_rz(F(a))), Bits(__float2half_rd(F(a))), \
                      Bits(__float2half_ru(F(a))), Bits(__int2half_rn(int(a) >> 14)))) \
  X(ToBfloats, 0, Mix(Bits(__floats2bfloat162_rn(F(a), F(b))), Bits(__float2bfloat16_rn(F(c))), \
                       Bits(__float2bfloat16_rz(F(a))))) \
  X(FromHalves, 0, Mix(__half2int_rz(H(a)), __half2uint_rz(H(a)), __half2short_rz(H(a)))) \
  X(HalfPairs, 0, Mix(Bits(__hadd2_rn(H2(a), H2(b))), Bits(__hsub2_rn(H2(a), H2(b))), \
                       Bits(__hmul2_rn(H2(a), H2(b))), Bits(__hmax2(H2(a), H2(b))), \
                       Bits(__hneg2(H2(a))), __hlt(H(a), H(b)))) \
  X(BfloatPairs, 0, Mix(Bits(__hadd2_rn(B2(a), B2(b))), Bits(__hmul2_rn(B2(a), B2(b))), \
                         Bits(__hmin2(B2(a), B2(b))))) \
  X(HalfFma, 0, Bits(EITHER(__hfma2(H2(a), H2(b), H2(c)).x, PlainFma(H(a), H(b), H(c))))) \
  X(Exp, 3, Bits(expf(Small(a)))) \
  X(Log, 4, Bits(EITHER(__log2f(2 + fabsf(Small(a))), log2f(2 + fabsf(Small(a)))))) \
  X(Tanh, 3, Bits(tanhf(Small(a) / 8))) \
  X(Sine, 3, Bits(sinf(F(a)))) \
  X(Rsqrt, 3, Bits(EITHER(rsqrtf(Small(a)), 1 / sqrtf(Small(a)))))
// clang-format on

#define DEFINE(name, ulps, ...)                                             \
  BOTH u64 name(u64 a, u64 b, u64 c) { return __VA_ARGS__; }                \
  __global__ void name##Kernel(const u64* inputs, u64* outputs) {           \
    const u32 i = blockIdx.x * blockDim.x + threadIdx.x;                    \
    outputs[i] = name(inputs[3 * i], inputs[3 * i + 1], inputs[3 * i + 2]); \
  }
TWINS(DEFINE)

}  // namespace

#define LIST(name, ulps, ...) {#name, name, name##Kernel, ulps},
std::vector<Twin> Twins() { return {TWINS(LIST)}; }

}  // namespace weft::gpusim
