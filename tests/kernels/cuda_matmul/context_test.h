#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

#include "kernels/cuda/base/context.h"

namespace weft::cuda {

// A test with a context on the first GPU. With none it skips, unless WEFT_TEST_REQUIRE_CUDA is set.
template <typename Param>
class ContextTest : public testing::TestWithParam<Param> {
 protected:
  void SetUp() override {
    cudaDeviceProp device{};
    if (cudaGetDeviceProperties(&device, 0) != cudaSuccess) {
      ASSERT_EQ(std::getenv("WEFT_TEST_REQUIRE_CUDA"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "there is no GPU";
    }
    context_.emplace(
        DeviceInfo{.capability = 10 * device.major + device.minor,
                   .multiprocessors = device.multiProcessorCount,
                   .shared_bytes_per_block = device.sharedMemPerBlockOptin,
                   .shared_bytes_per_multiprocessor = device.sharedMemPerMultiprocessor});
  }

  std::optional<Context> context_;
};

}  // namespace weft::cuda
