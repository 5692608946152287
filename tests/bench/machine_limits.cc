// Prints, as JSON, the most that some threads of this machine can read from memory, and multiply in
// int8 and in f32. It is compiled for the machine that builds it.
//
//   machine_limits THREADS
#if defined(__AVX512VNNI__)
#define WEFT_LANES 16
#include "kernels/cpu/isa/avx512.h"
using Native = weft::cpu::Avx512;
#elif defined(__AVX2__)
#define WEFT_LANES 8
#include "kernels/cpu/isa/avx2.h"
using Native = weft::cpu::Avx2;
#elif defined(__ARM_FEATURE_DOTPROD)
#define WEFT_LANES 4
#include "kernels/cpu/isa/neon.h"
using Native = weft::cpu::Neon;
#else
#define WEFT_LANES 4
#include "kernels/cpu/isa/portable.h"
using Native = weft::cpu::Portable;
#endif

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"

namespace weft::cpu {
namespace {

constexpr size_t kBytes = size_t{1} << 30;
constexpr int kTasks = 64;
constexpr int kRepeats = 1 << 19;
constexpr int kChains = 12;

template <int kStreams>
void Read(const std::byte* from) {
  constexpr size_t kStreamBytes = kBytes / kTasks / kStreams - 1024;  // Spread over cache sets.
  Words sum = {};
  for (size_t i = 0; i < kStreamBytes; i += sizeof(Words)) {
    WEFT_UNROLL
    for (int s = 0; s < kStreams; ++s) sum ^= Load<Words>(from + s * kStreamBytes + i);
  }
  KeepInMemory(&sum);
}

void Multiply() {
  Words operands[kChains] = {};
  KeepInMemory(operands);
  Native::ShortDots sums[kChains] = {};
  for (int i = 0; i < kRepeats; ++i) {
    Words inputs = Words{} + i;
    WEFT_UNROLL
    for (int c = 0; c < kChains; ++c) sums[c] = Native::AddDots(operands[c], inputs, sums[c]);
  }
  Ints total = {};
  WEFT_UNROLL
  for (const auto sum : sums) total += Native::Widen(sum);
  KeepInMemory(&total);
}

void MultiplyFloats() {
  Floats sums[kChains] = {};
  Floats operand = {};
  KeepInMemory(sums);
  KeepInMemory(&operand);
  Floats held[kChains];
  WEFT_UNROLL
  for (int c = 0; c < kChains; ++c) held[c] = sums[c];
  for (int i = 0; i < kRepeats; ++i) {
    WEFT_UNROLL
    for (Floats& sum : held) sum = Native::MulAdd(operand, operand, sum);
  }
  WEFT_UNROLL
  for (int c = 0; c < kChains; ++c) sums[c] = held[c];
  KeepInMemory(sums);
}

// The best of several runs of kTasks tasks, in `work` a second.
template <typename Task>
double Rate(ThreadPool& pool, double work, Task task) {
  double best = 0;
  for (int run = 0; run < 5; ++run) {
    const auto start = std::chrono::steady_clock::now();
    pool.ForEach(kTasks, [&](int index, int /*thread*/) { task(index); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, work / time.count());
  }
  return best;
}

void Report(int threads) {
  ThreadPool pool(threads);
  Allocator allocator;
  const Memory memory = allocator.Dense(kBytes, "the test");
  std::fill_n(memory.as<std::byte>(), memory.bytes(), std::byte{1});
  double bytes = 0;
  for (const auto read : {Read<1>, Read<2>, Read<4>, Read<8>}) {
    bytes = std::max(bytes, Rate(pool, kBytes, [&](int task) {
                       read(memory.as<std::byte>() + task * (kBytes / kTasks));
                     }));
  }
  const double products =
      Rate(pool, 1.0 * kTasks * kRepeats * kChains * sizeof(Words), [](int) { Multiply(); });
  const double floats =
      Rate(pool, 1.0 * kTasks * kRepeats * kChains * kLanes, [](int) { MultiplyFloats(); });
  std::printf("{\"bytes\": %.0f, \"products\": %.0f, \"floats\": %.0f}\n", bytes, products, floats);
}

}  // namespace
}  // namespace weft::cpu

int main(int argc, char** argv) {
  const int threads = argc == 2 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 0;
  if (threads < 1) {
    std::fputs("usage: machine_limits THREADS\n", stderr);
    return 2;
  }
  weft::cpu::Report(threads);
}
