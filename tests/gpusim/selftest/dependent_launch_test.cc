#include "tests/gpusim/selftest/planted_overlap.h"
#include "tests/gpusim/selftest/simulator_test.h"

namespace weft::gpusim {
namespace {

class DependentLaunchTest : public SimulatorTest {
 protected:
  using Kernel = void (*)(const int*, int*, int);

  // Reset would drop the upload of the constants.
  DependentLaunchTest() { cudaDeviceSynchronize(); }

  // An ordinary kernel sets the data to 1, and then this one adds 2.
  cudaError_t Run(Kernel kernel, int fault, bool overlaps = true, int chip = 90) {
    Reset({.chip = chip, .seed = ++seed_});
    cudaMemset(data_.data(), 0, planted::kWords * sizeof(int));
    LaunchKernel(planted::Add, {1, 64}, data_.data(), 1);

    cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = overlaps;
    const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = 64, .attrs = &overlap, .numAttrs = 1};
    const int* constants = constants_.data();
    int* data = data_.data();
    void* arguments[] = {static_cast<void*>(&constants), static_cast<void*>(&data), &fault};
    const cudaError_t result =
        cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), arguments);
    return result != cudaSuccess ? result : cudaDeviceSynchronize();
  }

  testing::AssertionResult Finds(Kernel kernel, int fault, const std::string& words) {
    Run(kernel, fault);
    return Faulted(FaultKind::kEarlyAccess, words);
  }

  DeviceArray<int> constants_{std::vector<int>(64, 2)};
  uint64_t seed_ = 0;
};

TEST_F(DependentLaunchTest, FindsEachAccessThatMayComeTooEarly) {
  const Kernel kernel = planted::WaitsInEveryThread;
  EXPECT_TRUE(Finds(kernel, 1, "writes global memory before"));
  EXPECT_TRUE(Finds(kernel, 2, "writes global memory before"));
  EXPECT_TRUE(Finds(kernel, 3, "reads memory that kernels write before"));
  EXPECT_TRUE(Finds(kernel, 4, "cp.async.bulk"));
  EXPECT_TRUE(Finds(kernel, 5, "no thread ran griddepcontrol.wait"));
  EXPECT_TRUE(Finds(kernel, 6, "with .nc"));
  ASSERT_EQ(Run(kernel, 0), cudaSuccess);
  EXPECT_EQ(data_.Download().at(63), 3);
}

TEST_F(DependentLaunchTest, AWaitCoversOnlyTheThreadsThatABarrierOrdersAfterIt) {
  for (int round = 0; round < 4; ++round) {
    EXPECT_TRUE(Finds(planted::WaitsInOneThread, 1, "before griddepcontrol.wait"));
    ASSERT_EQ(Run(planted::WaitsInOneThread, 0), cudaSuccess);
    EXPECT_EQ(data_.Download().at(63), 3);
  }
}

TEST_F(DependentLaunchTest, ALaunchThatDoesNotOverlapNeedsNoWait) {
  for (int fault = 1; fault <= 6; ++fault) {
    EXPECT_EQ(Run(planted::WaitsInEveryThread, fault, false), cudaSuccess) << fault;
  }
}

TEST_F(DependentLaunchTest, HoppersKernelsLoadOnNoOtherChipAndHinderNoOtherKernel) {
  for (const int chip : {80, 89, 100}) {
    EXPECT_EQ(Run(planted::WaitsInEveryThread, 0, false, chip), cudaErrorNoKernelImageForDevice);
    EXPECT_EQ(data_.Download().at(63), 1) << chip;
  }
}

}  // namespace
}  // namespace weft::gpusim
