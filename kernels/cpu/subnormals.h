#pragma once

#include <cstdint>

namespace weft::cpu {

// While one lives, its thread takes subnormal numbers for 0. Many processors need a hundred times
// as long for them. The compiler may move arithmetic past it, but not a call of a kernel.
class FlushSubnormals {
 public:
  FlushSubnormals() { SetMode(saved_ | kFlushBits); }
  ~FlushSubnormals() { SetMode(saved_); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushBits = 0x8040;  // MXCSR's FTZ and DAZ.
  static uint64_t Mode() { return __builtin_ia32_stmxcsr(); }
  static void SetMode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;  // FPCR's FZ.
  static uint64_t Mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void SetMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t Mode() { return 0; }
  static void SetMode(uint64_t /*mode*/) {}
#endif

  uint64_t saved_ = Mode();
};

}  // namespace weft::cpu
