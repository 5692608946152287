// What can be known of the prefill tiles' speed without a GPU. Each runs as one block of a
// simulated H100, over 4,096 inputs in groups of 128. Prints the counts, and holds them to
// docs/simulator.md.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/plans.h"
#include "tests/gpusim/gpusim.h"

namespace weft::cuda {
namespace {

constexpr int kUnits = 128;
constexpr int kGroupUnits = 4;
// Those of Llama-3-8B's attention output, which are the shortest of that model.
constexpr int kPieceUnits = 16;
constexpr int kLeastPrefillTokens = 64;
constexpr double kFlopPerMma = 2 * 16 * 8 * 16;

constexpr double kLeastFlopPerByte = 128;
// Only the first unit of a piece has no wgmma before it.
constexpr double kLeastOverlap = 1 - 1.0 / kPieceUnits;
constexpr double kMostInstructionsPerMma = 6;
// GGUF's blocks are worked out in f32, one weight to an instruction and not two.
constexpr double kMostInstructionsPerMmaInBlocks = 8.5;

// What the kernel does does not depend on the values, so they are zeros.
gpusim::LaunchCounts CountOneBlock(DType dtype, Coding coding, int index) {
  gpusim::Reset({.chip = 90, .count = true});
  Context context({0, "H100", 90, 132, size_t{227} << 10, size_t{228} << 10});
  const Tile tile = TileAt(coding, index);
  constexpr int kInputs = kUnits * kUnitRows;
  constexpr int kGroups = kUnits / kGroupUnits;
  const auto zeros = [&](size_t words) { return Memory::Zeroed(context, 4 * words, "a test"); };
  const Memory words = zeros(size_t{kUnits} / 2 * tile.strips * PairWords(coding));
  const Memory scales = zeros(size_t{kGroups} * tile.columns());
  const Memory in = zeros(size_t{kInputs} / 2 * tile.tokens);
  const Memory out = zeros(static_cast<size_t>(tile.tokens) * tile.columns());
  const PackedMatrix matrix{.words = words.as<uint32_t>(),
                            .scales = scales.as<uint32_t>(),
                            .coding = coding,
                            .strips = tile.strips,
                            .units = kUnits,
                            .groups = kGroups,
                            .group_units = kGroupUnits,
                            .piece_units = tile.folds() ? kPieceUnits : kUnits};
  context.Launch(
      MatmulKernel(dtype, coding, index),
      LaunchShapeOf(context.device(), {index}, matrix, tile.tokens),
      {.matrix = matrix,
       .in = {in.as<void>(), dtype, tile.tokens, kInputs, kInputs},
       .epilogue = {.out = {out.as<void>(), dtype, tile.tokens, tile.columns(), tile.columns()}},
       .stages = StagesOf(context.device(), tile)});
  context.Synchronize();
  EXPECT_EQ(context.failure(), std::nullopt);
  return gpusim::TakeLaunches().at(0);
}

double Ratio(uint64_t a, uint64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

const gpusim::InstructionCounts& BusiestMma(const gpusim::LaunchCounts& launch) {
  return *std::ranges::max_element(launch.instructions, {},
                                   [](const auto& instruction) { return instruction.counts.mmas; });
}

// The main loop is the innermost that holds the tensor-core instructions.
uint64_t MainLoopInstructions(const gpusim::LaunchCounts& launch) {
  const int main_loop = BusiestMma(launch).loops.back();
  uint64_t count = 0;
  for (const gpusim::InstructionCounts& instruction : launch.instructions) {
    if (std::ranges::count(instruction.loops, main_loop) > 0)
      count += instruction.counts.instructions;
  }
  return count;
}

// The share of dequantizing FMAs that ran while a wgmma of their warp was in flight.
double OverlapOf(const gpusim::LaunchCounts& launch, bool in_blocks) {
  const auto& main_loops = BusiestMma(launch).loops;
  gpusim::Counts dequantizing;
  for (const gpusim::InstructionCounts& instruction : launch.instructions) {
    // Blocks are made in f32, and end in a conversion instead.
    if (instruction.opcode.starts_with("fma") ? instruction.opcode.ends_with("16x2")
                                              : instruction.opcode.ends_with("16x2.f32") &&
                                                    instruction.loops == main_loops && in_blocks) {
      dequantizing += instruction.counts;
    }
  }
  return Ratio(dequantizing.instructions_under_wgmma, dequantizing.instructions);
}

void Audit(DType dtype, Coding coding, int index) {
  const Tile& tile = kTiles[index];
  const bool wgmma = tile.kind == TileKind::kWgmma;
  const std::string name = std::string(wgmma ? "wgmma " : "mma.sync ") +
                           std::to_string(tile.tokens) + " x " + std::to_string(tile.columns()) +
                           ", " + std::string(NameOf(coding)) + " " + std::string(NameOf(dtype));
  SCOPED_TRACE(name);
  const gpusim::LaunchCounts launch = CountOneBlock(dtype, coding, index);
  const gpusim::Counts& total = launch.total;
  const double flop_per_byte =
      kFlopPerMma * Ratio(total.mmas, total.sectors_read * gpusim::kSectorBytes);
  const double instructions_per_mma = Ratio(MainLoopInstructions(launch), total.mmas);
  const double overlap = coding == Coding::kDense ? 0 : OverlapOf(launch, IsInBlocks(coding));
  std::printf("| %s | %.0f | %.2f | %.0f%% | %d |\n", name.c_str(), flop_per_byte,
              instructions_per_mma, 100 * overlap, static_cast<int>(total.bank_conflicts));

  EXPECT_EQ(total.mmas * kFlopPerMma, 2.0 * tile.tokens * tile.columns() * kUnits * kUnitRows);
  EXPECT_EQ(total.wgmma_flop > 0, wgmma);
  EXPECT_EQ(total.bank_conflicts, 0);
  EXPECT_LE(instructions_per_mma,
            IsInBlocks(coding) ? kMostInstructionsPerMmaInBlocks : kMostInstructionsPerMma);
  for (const gpusim::AllocationCounts& allocation : launch.allocations) {
    EXPECT_EQ(allocation.sectors_read, allocation.distinct_sectors_read);
    EXPECT_EQ(allocation.sectors_read, allocation.sectors_read_by_width[16]);
  }
  // With its header, a block of 4-bit codes takes 5 bits a weight.
  if (BitsOf(coding) == 4 && coding != Coding::kBlock4 && !tile.narrow()) {
    EXPECT_GE(flop_per_byte, kLeastFlopPerByte);
  }
  if (wgmma && coding != Coding::kDense) {
    EXPECT_GE(overlap, kLeastOverlap);
  }
}

TEST(MatmulTilesTest, PrefillTilesHoldTheirCounts) {
  std::puts(
      "| Tile | FLOP for a byte | Instructions per mma | Dequantized under wgmma | Conflicts |\n"
      "|---|--:|--:|--:|--:|");
  for (int index = 0; index < kTileCount; ++index) {
    if (kTiles[index].tokens < kLeastPrefillTokens) continue;
    Audit(DType::kBF16, Coding::kInt4, index);
    for (const Coding coding : kCodings) {
      if (kTiles[index].Serves(coding)) Audit(DType::kF16, coding, index);
    }
  }
}

}  // namespace
}  // namespace weft::cuda
