// The counts of each kernel for prefill attention, for one key/value head of Llama-3-8B.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "tests/gpusim/gpusim.h"
#include "tests/kernels/cuda_attention/sequence.h"

namespace weft::gpusim {
namespace {

using cuda::attention::PrefillKernel;
using cuda::attention::Problem;

constexpr double kLeastFlopPerByte = 128;
// A block's first tile of keys, and the folds of its pieces, have nothing to overlap with.
constexpr double kLeastOverlap = 0.9;

LaunchCounts CountPrefill(const Problem& problem, PrefillKernel kernel) {
  Reset({.chip = 90, .count = true});
  cuda::DeviceInfo device = cuda::FindDevice().value();
  device.multiprocessors = 1;  // So that these few rows make wide tiles.
  cuda::Context context(device);
  cuda::attention::Sequence(problem).Prefill(context, kernel);
  EXPECT_EQ(context.failure(), std::nullopt);
  return TakeLaunches().back();
}

// For each byte of keys and values. The products that only add up the weights do not count.
double FlopPerByte(const LaunchCounts& launch) {
  constexpr double kFlopPerMma = 2 * 16 * 8 * 16;
  double flop = 0;
  for (const InstructionCounts& instruction : launch.instructions) {
    const bool adds_weights = instruction.opcode.find("m64n8k16") != std::string::npos ||
                              instruction.source.find("softmax.cuh") != std::string::npos;
    if (!adds_weights) flop += kFlopPerMma * instruction.counts.mmas;
  }
  const AllocationCounts cache =
      std::ranges::max(launch.allocations, {}, &AllocationCounts::sectors_read);
  return flop / (cache.sectors_read * kSectorBytes);
}

// The share of the exponentials that ran while their own warp had products in flight.
double Overlap(const LaunchCounts& launch) {
  Counts exponentials;
  for (const InstructionCounts& instruction : launch.instructions) {
    if (instruction.opcode.starts_with("ex2")) exponentials += instruction.counts;
  }
  return static_cast<double>(exponentials.instructions_under_wgmma) / exponentials.instructions;
}

TEST(ReportTest, PrefillAttention) {
  std::puts(
      "| Prefill attention | FLOP a byte | Exponentials under wgmma | Instructions per mma | "
      "Conflicts |\n|---|--:|--:|--:|--:|");
  for (const int head_size : {128, 64}) {
    for (const PrefillKernel kernel : {PrefillKernel::kMma, PrefillKernel::kWgmma}) {
      const std::string name = "Head " + std::to_string(head_size) + ", " + Describe(kernel);
      SCOPED_TRACE(name);
      const LaunchCounts launch =
          CountPrefill({.shape = {4, 1, head_size}, .length = 3072, .new_tokens = 32}, kernel);
      std::printf("| %s | %.0f | %.2f | %.2f | %d |\n", name.c_str(), FlopPerByte(launch),
                  Overlap(launch),
                  static_cast<double>(launch.total.instructions) / launch.total.mmas,
                  static_cast<int>(launch.total.bank_conflicts));
      EXPECT_GE(FlopPerByte(launch), kLeastFlopPerByte);
      EXPECT_EQ(launch.total.bank_conflicts, 0);
      if (kernel == PrefillKernel::kWgmma) {
        EXPECT_GE(Overlap(launch), kLeastOverlap);
      }
    }
  }
}

// The first has one wide tile, and the second a narrow one.
TEST(ReportTest, HeadsOfTwoSlabsLoadEachKeyOnceWithNoConflicts) {
  constexpr int kLength = 192;
  for (const int tokens : {4, 1}) {
    const LaunchCounts launch = CountPrefill(
        {.shape = {8, 1, 512}, .length = kLength, .new_tokens = tokens}, PrefillKernel::kMma);
    const AllocationCounts cache =
        std::ranges::max(launch.allocations, {}, &AllocationCounts::sectors_read);
    EXPECT_EQ(cache.sectors_read * kSectorBytes, sizeof(uint16_t) * kLength * 2 * 512) << tokens;
    EXPECT_EQ(launch.total.bank_conflicts, 0) << tokens;
  }
}

}  // namespace
}  // namespace weft::gpusim
