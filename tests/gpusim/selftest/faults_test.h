// Runs kernels with faults planted in them. Each fault must be found whatever the order of blocks
// and warps.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/gpusim/selftest/simulator_test.h"

namespace weft::gpusim {

struct Planted {
  FaultKind kind;
  std::string words;
};

class FaultsTest : public SimulatorTest {
 protected:
  using Kernel = void (*)(int*, int);

  cudaError_t Run(Kernel kernel, const Shape& shape, int fault, uint64_t seed = 1) {
    Reset({.chip = chip_, .seed = seed});
    cudaMemset(data_.data(), 0, planted::kWords * sizeof(int));
    LaunchKernel(kernel, shape, data_.data(), fault);
    return cudaDeviceSynchronize();
  }

  // `faults` are those numbered from 1. The correct version runs last, and leaves its results.
  void Expect(Kernel kernel, const Shape& shape, const std::vector<Planted>& faults) {
    for (uint64_t seed = 1; seed <= 4; ++seed) {
      for (size_t i = 0; i < faults.size(); ++i) {
        SCOPED_TRACE("fault " + std::to_string(i + 1) + ", seed " + std::to_string(seed));
        EXPECT_NE(Run(kernel, shape, i + 1, seed), cudaSuccess);
        EXPECT_TRUE(Faulted(faults[i].kind, faults[i].words));
        EXPECT_TRUE(Faulted(faults[i].kind, source_ + ":"));
      }
      ASSERT_EQ(Run(kernel, shape, 0, seed), cudaSuccess);
    }
  }

  int chip_ = 80;
  std::string source_ = "planted.cu";
};

}  // namespace weft::gpusim
