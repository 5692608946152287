// What only sm_90a has: its planted faults, wgmma's layouts, and the counts.
#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "kernels/half.h"
#include "tests/gpusim/selftest/faults_test.h"
#include "tests/gpusim/selftest/planted_hopper.h"

namespace weft::gpusim {
namespace {

using enum FaultKind;

class HopperTest : public FaultsTest {
 protected:
  HopperTest() {
    chip_ = 90;
    source_ = "planted_hopper.cu";
    Reset({.chip = chip_, .count = true});
  }

  std::vector<int> FirstWords(size_t count) const {
    std::vector<int> words = data_.Download();
    words.resize(count);
    return words;
  }
};

TEST_F(HopperTest, RegistersOfAWgmma) {
  Expect(planted::WgmmaRegisters, {.block = 128},
         {{kDivergence, "too few threads reach"},
          {kDivergence, "disagree about an operand"},
          {kMissingFence, "no wgmma.fence"},
          {kMissingFence, "no wgmma.fence since it used an accumulator"},
          {kMissingFence, "no wgmma.fence since it used an accumulator"},
          {kMissingFence, "no wgmma.fence since it used an A register"},
          {kMissingWait, "an accumulator of a wgmma in flight"},
          {kMissingWait, "reads an accumulator"},
          {kMissingWait, "writes an A register"},
          {kMissingWait, "reuses an accumulator"},
          {kMissingWait, "exits before a wait for its wgmma"},
          {kMissingWait, "reads an accumulator"},
          {kMissingWait, "reads an accumulator"}});
  EXPECT_THAT(FirstWords(128), testing::Each(32));
}

TEST_F(HopperTest, SharedOperandsOfAWgmma) {
  Expect(planted::WgmmaOperands, {.block = 160},
         {{kMissingFence, "no fence.proxy.async"},
          {kMissingFence, "no fence.proxy.async"},
          {kMissingWait, "before a wait for the copy"},
          {kMissingFence, "no fence.proxy.async"},
          {kMissingFence, "no fence.proxy.async"},
          {kMissingWait, "the wgmma that reads it"},
          {kMissingWait, "the wgmma that reads it"},
          {kSharedRace, "no barrier since thread 127 wrote it"},
          {kOutOfBounds, "outside every array"},
          {kMissingWait, "the wgmma that reads it"}});
}

TEST_F(HopperTest, TheReaderMayRunTheProxyFence) {
  EXPECT_EQ(Run(planted::WgmmaOperands, {.block = 160}, -1), cudaSuccess);
}

TEST_F(HopperTest, MbarriersOrderOnlyTheLanesThatUseThem) {
  Expect(planted::Handover, {.block = 64},
         {{kHang, "lacks 1 arrivals and 0 bytes"},
          {kBadMbarrier, "cannot count 0"},
          {kBadMbarrier, "no initialized mbarrier"},
          {kBadMbarrier, "initialized"},
          {kSharedRace, "wrote it"},
          {kBadMbarrier, "1 more arrive"},
          {kSharedRace, "wrote it"},
          {kBadMbarrier, "2 is no parity"},
          {kSharedRace, "no barrier"},
          {kSharedRace, "read it"}});
  EXPECT_EQ(FirstWords(1)[0], 31 + 32 + 33);
}

TEST_F(HopperTest, BulkLoads) {
  Expect(planted::BulkLoad, {.block = 64},
         {{kMissingFence, "no fence.proxy.async"},
          {kMissingWait, "the bulk copy that writes it"},
          {kHang, "lacks 0 arrivals and 16 bytes"},
          {kMisaligned, "size is no multiple of 16"},
          {kOutOfBounds, "of an allocation of 4096"},
          {kMissingWait, "the bulk copy that writes it"},
          {kMissingWait, "the bulk copy that writes it"},
          {kHang, "waits without end"}});
}

TEST_F(HopperTest, BulkStores) {
  Expect(planted::BulkStore, {.block = 64},
         {{kMissingFence, "no fence.proxy.async"},
          {kMissingWait, "the bulk copy that reads it"},
          {kMissingWait, "exits before a wait for its bulk copy"}});
  EXPECT_EQ(FirstWords(64).back(), 63);
}

TEST_F(HopperTest, Setmaxnreg) {
  Expect(planted::TradeRegisters, {.block = 384},
         {{kBadSetmaxnreg, "registers that no warpgroup gives up"},
          {kBadSetmaxnreg, "too few threads reach"},
          {kBadSetmaxnreg, "cannot lower its registers from 40 to 48"},
          {kBadSetmaxnreg, "registers that no warpgroup gives up"},
          {kBadSetmaxnreg, "cannot raise its registers from 232 to 224"}});
  Expect(planted::TradeWithoutBounds, {.block = 128}, {{kBadSetmaxnreg, "no bound"}});
}

TEST_F(HopperTest, MbarriersOfAnotherBlock) {
  Expect(planted::Cluster, {.grid = 2, .block = 32, .cluster = 2},
         {{kBadMbarrier, "initialized"},
          {kOutOfBounds, "block 1 of the cluster has exited"},
          {kOutOfBounds, "the cluster has no block 2"}});
  EXPECT_THAT(FirstWords(2), testing::Each(1));
}

TEST_F(HopperTest, BulkCopiesAreCounted) {
  std::vector<int> words(planted::kWords);
  std::iota(words.begin(), words.end(), 0);
  const DeviceArray<int> data(words);
  LaunchKernel(planted::BulkLoad, {.block = 64}, data.data(), 0);
  EXPECT_EQ(data.Download().at(63), 575);
  LaunchKernel(planted::BulkStore, {.block = 64}, data.data(), 0);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  const std::vector<LaunchCounts> launches = TakeLaunches();
  EXPECT_EQ(launches.at(0).total.bulk_bytes_read, 256);
  EXPECT_EQ(launches.at(0).allocations.at(0).sectors_read_by_width[16], 8);
  EXPECT_EQ(launches.at(1).total.bulk_bytes_written, 256);
  EXPECT_EQ(launches.at(1).total.sectors_written, 8);
}

// Lays out 64 x 16 values as PTX's canonical layouts do: in atoms of 8 rows, each as wide as the
// swizzle, or 16 bytes with none. The atoms lie apart, so that a mix-up of the offsets shows.
planted::Tile LayOut(const std::vector<uint16_t>& values, uint32_t swizzle, bool transposed) {
  const uint32_t row_bytes = swizzle == 0 ? 16 : 256 >> swizzle;
  const uint32_t along_outer = std::max(8 * row_bytes, 512u);
  const uint32_t along_k = swizzle == 0 ? 256 : 4096;
  const bool swaps = transposed && swizzle != 0;
  planted::Tile tile = {{}, swaps ? along_outer : along_k, swaps ? along_k : along_outer, swizzle};
  for (uint32_t i = 0; i < values.size(); ++i) {
    const uint32_t outer = i / 16;
    const uint32_t k = i % 16;
    const uint32_t row = transposed ? k : outer;
    const uint32_t byte = 2 * (transposed ? outer : k);
    const uint32_t atom = row / 8 * (transposed ? along_k : along_outer) +
                          byte / row_bytes * (transposed ? along_outer : along_k);
    const uint32_t vector = (byte % row_bytes / 16) ^ (row % 8 * row_bytes / 128);
    tile.halves[(atom + row % 8 * row_bytes + 16 * vector + byte % 16) / 2] = values[i];
  }
  return tile;
}

TEST_F(HopperTest, EverySwizzleGivesThePlainProduct) {
  std::mt19937 random(1);
  std::vector<uint16_t> a(1024);
  std::vector<uint16_t> b(1024);
  for (uint16_t& value : a) value = FloatToF16(random() % 17 - 8.0f);
  for (uint16_t& value : b) value = FloatToF16(random() % 17 - 8.0f);
  std::vector<float> expected(4096);
  for (size_t i = 0; i < expected.size(); ++i) {
    for (size_t k = 0; k < 16; ++k) {
      expected[i] += 2 * F16ToFloat(a[i / 64 * 16 + k]) * F16ToFloat(b[i % 64 * 16 + k]);
    }
  }
  const DeviceArray<uint16_t> plain_a(a);
  for (uint32_t swizzle = 0; swizzle < 4; ++swizzle) {
    for (const bool transposed : {false, true}) {
      const DeviceArray<planted::Tile> tiles(
          std::vector{LayOut(a, swizzle, false), LayOut(b, swizzle, transposed)});
      const DeviceArray<float> product(expected.size());
      LaunchKernel(planted::MultiplyTiles, {.block = 128}, tiles.data(), tiles.data() + 1,
                   reinterpret_cast<const uint32_t*>(plain_a.data()), transposed, product.data());
      EXPECT_EQ(product.Download(), expected) << swizzle << (transposed ? ", transposed" : "");
    }
  }
  const LaunchCounts launch = TakeLaunches().at(0);
  EXPECT_EQ(launch.total.wgmma_flop, 2 * (2 * 64 * 64 * 16));
  EXPECT_EQ(launch.total.mmas, 2 * 4 * 8);
  for (const InstructionCounts& instruction : launch.instructions) {
    const std::string& opcode = instruction.opcode;
    if (opcode.starts_with("ex2")) {
      EXPECT_EQ(instruction.counts.instructions_under_wgmma, 4);
    } else if (opcode.starts_with("wgmma") || opcode.starts_with("st.")) {
      EXPECT_EQ(instruction.counts.instructions_under_wgmma, 0) << opcode;
    }
  }
  EXPECT_GE(launch.total.instructions_under_wgmma, 4);
}

}  // namespace
}  // namespace weft::gpusim
