#include "tests/gpusim/selftest/faults_test.h"

#include "tests/gpusim/ptx/fusion.h"

namespace weft::gpusim {
namespace {

using enum FaultKind;

TEST_F(FaultsTest, BadGlobalAccesses) {
  Expect(planted::GlobalAccess, {},
         {{kOutOfBounds, "16 bytes at offset 4096 of an allocation of 4096"},
          {kOutOfBounds, "offset -16"},
          {kMisaligned, "16 bytes"}});
}

TEST_F(FaultsTest, AFaultNamesItsKernelAndLineAndSticks) {
  EXPECT_EQ(Run(planted::GlobalAccess, {}, 1), cudaErrorIllegalAddress);
  EXPECT_TRUE(Faulted(kOutOfBounds, "kernel weft::gpusim::planted::GlobalAccess(int*, int)"));
  EXPECT_TRUE(Faulted(kOutOfBounds, "planted.cu:" + std::to_string(planted::kGlobalAccessLine)));
  EXPECT_EQ(cudaGetLastError(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaGetLastError(), cudaErrorIllegalAddress);
  EXPECT_EQ(LaunchKernel(planted::Add, {}, data_.data(), 1), cudaErrorIllegalAddress);
}

TEST_F(FaultsTest, PointersThatAreNotTheDevices) {
  int host = 0;
  int* freed = DeviceArray<int>(1).data();
  const std::pair<int*, Planted> cases[] = {{&host, {kWrongSide, "host pointer"}},
                                            {nullptr, {kOutOfBounds, "null pointer"}},
                                            {freed, {kOutOfBounds, "freed"}}};
  for (const auto& [pointer, fault] : cases) {
    Reset();
    LaunchKernel(planted::Add, {}, pointer, 1);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    EXPECT_TRUE(Faulted(fault.kind, fault.words));
  }
}

TEST_F(FaultsTest, ADevicePointerOnTheHost) {
  EXPECT_EQ(cudaMemcpy(data_.data(), data_.data() + 1, 4, cudaMemcpyHostToDevice),
            cudaErrorInvalidValue);
  EXPECT_TRUE(Faulted(kWrongSide, "source is a device pointer"));
  EXPECT_DEATH(*static_cast<volatile int*>(data_.data()) = 1, "");
}

TEST_F(FaultsTest, BadSharedAndLocalAccesses) {
  Expect(planted::SharedAccess, {1, 32, 256},
         {{kOutOfBounds, "thread 31"}, {kOutOfBounds, "thread 31"}, {kMisaligned, "8 bytes"}});
  Expect(planted::LocalAccess, {}, {{kOutOfBounds, "local memory"}});
}

TEST_F(FaultsTest, RacesBetweenWarps) {
  Expect(planted::BetweenWarps, {1, 64},
         {{kSharedRace, "no barrier"}, {kSharedRace, "no barrier"}, {kSharedRace, "wrote it"}});
}

TEST_F(FaultsTest, RacesBetweenLanes) {
  Expect(planted::BetweenLanes, {1, 32},
         {{kSharedRace, "no __syncwarp since thread 1 wrote"},
          {kSharedRace, "no __syncwarp since thread 16 wrote"},
          {kSharedRace, "no __syncwarp since thread 1 read"},
          {kSharedRace, "no __syncwarp since thread 0 wrote"}});
}

TEST_F(FaultsTest, ANamedBarrierOrdersOnlyItsOwnWarps) {
  Expect(planted::NamedBarriers, {1, 96},
         {{kSharedRace, "no barrier"},
          {kSharedRace, "no barrier"},
          {kDivergence, "disagree about barrier 1"},
          {kDivergence, "too few threads"}});
}

TEST_F(FaultsTest, AtomicsRaceWithPlainAccessesOnly) {
  Expect(planted::SharedAtomics, {1, 64}, {{kSharedRace, "wrote it"}, {kSharedRace, "wrote it"}});
  EXPECT_EQ(data_.Download().at(63), 64);
}

TEST_F(FaultsTest, MissingWaitsForCopies) {
  Expect(planted::AsyncCopies, {1, 64},
         {{kMissingWait, "the other: cp.async"},
          {kMissingWait, "the other: cp.async"},
          {kSharedRace, "the other: cp.async"},
          {kSharedRace, "read it"}});
}

TEST_F(FaultsTest, RacesInGlobalMemory) {
  Expect(planted::BetweenBlocks, {2, 64},
         {{kGlobalRace, "no fence"},
          {kGlobalRace, "no fence"},
          {kGlobalRace, "no barrier"},
          {kGlobalRace, "read-only cache"}});
}

TEST_F(FaultsTest, TheLastBlockMergesOnlyBehindFences) {
  const Planted race = {kGlobalRace, "no fence"};
  Expect(planted::LastBlockMerges, {8, 64}, {race, race, race, race});
  EXPECT_EQ(data_.Download().at(1), 28);
  Expect(planted::OneThreadPublishes, {8, 64}, {race, race});
  EXPECT_EQ(data_.Download().at(1), 28);
}

TEST_F(FaultsTest, DivergentBarriersAndShuffles) {
  Expect(planted::Divergence, {1, 64},
         {{kDivergence, "only lanes 0xaaaaaaaa"},
          {kDivergence, "disagree about barrier 0"},
          {kDivergence, "has exited"},
          {kDivergence, "never come"},
          {kDivergence, "not in its own mask"}});
}

TEST_F(FaultsTest, TrapsAndEndlessLoops) {
  EXPECT_EQ(Run(planted::Stops, {}, 1), cudaErrorLaunchFailure);
  EXPECT_TRUE(Faulted(kTrap, "planted.cu:"));
  EXPECT_EQ(Run(planted::Stops, {}, 2), cudaErrorLaunchFailure);
  EXPECT_TRUE(Faulted(kHang, "planted.cu:"));
}

TEST_F(FaultsTest, UnknownInstructionsAndModifiers) {
  EXPECT_EQ(LaunchKernel(planted::UnknownInstruction, {}, nullptr), cudaErrorInvalidPtx);
  EXPECT_TRUE(Faulted(kUnsupported, "unknown instruction dp4a.s32.s32 at planted.cu:"));
  EXPECT_TRUE(Faulted(kUnsupported, "UnknownInstruction"));
  EXPECT_EQ(LaunchKernel(planted::UnknownModifier, {}, nullptr), cudaErrorInvalidPtx);
  EXPECT_TRUE(Faulted(kUnsupported, "unknown modifier .NaN"));
}

TEST_F(FaultsTest, LaunchesBeyondTheLimits) {
  const std::pair<Shape, std::string> cases[] = {
      {{1, 2048}, "side of the block is 2048"},
      {{1, {32, 16}}, "threads is 512, outside [1, 256]"},
      {{0, 1}, "side of the grid is 0"},
      {{{1, 65536}, 1}, "side of the grid is 65536"},
      {{1, 1, 49153}, "shared memory"}};
  for (const auto& [shape, words] : cases) {
    EXPECT_EQ(LaunchKernel(planted::Add, shape, data_.data(), 1), cudaErrorInvalidConfiguration);
    EXPECT_TRUE(Faulted(kLaunchLimit, words));
  }
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(FaultsTest, SharedMemoryIsLimitedByChip) {
  const auto* kernel = reinterpret_cast<const void*>(planted::CopyUnwrittenShared);
  constexpr auto kAttribute = cudaFuncAttributeMaxDynamicSharedMemorySize;
  for (const auto& [chip, kilobytes] : {std::pair{80, 163}, {86, 99}, {89, 99}, {90, 227}}) {
    Reset({.chip = chip});
    const size_t bytes = size_t{1024} * kilobytes;
    EXPECT_NE(cudaFuncSetAttribute(kernel, kAttribute, bytes + 1), cudaSuccess) << chip;
    EXPECT_EQ(cudaFuncSetAttribute(kernel, kAttribute, bytes), cudaSuccess) << chip;
    EXPECT_EQ(LaunchKernel(planted::CopyUnwrittenShared, {1, 1, bytes}, data_.data()), cudaSuccess);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess) << chip;
  }
}

TEST_F(FaultsTest, AFaultIsInjectedAtTheLaunchAskedFor) {
  Reset({.fail_at_launch = 3});
  for (const cudaError_t expected : {cudaSuccess, cudaSuccess, cudaErrorIllegalAddress}) {
    EXPECT_EQ(LaunchKernel(planted::Add, {}, data_.data(), 1), cudaSuccess);
    EXPECT_EQ(cudaDeviceSynchronize(), expected);
  }
  EXPECT_TRUE(Faulted(kInjected, "launch 3"));
}

TEST(FusionTest, FindsThePlantedProductAndNoOther) {
  std::vector<std::string> found;
  for (const std::string_view ptx : EmbeddedPtx()) {
    for (const std::string& product : FindFusibleProducts(ptx)) found.push_back(product);
  }
  ASSERT_EQ(found.size(), 1);
  for (const char* words : {"mul.f16x2 at planted.cu:", "add.f16x2", "FusibleProduct"}) {
    EXPECT_NE(found[0].find(words), std::string::npos) << found[0];
  }
}

}  // namespace
}  // namespace weft::gpusim
