#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

#include "kernels/cuda/base/context.h"
#include "kernels/cuda/buffer.h"
#include "tests/kernels/cuda/find_device.h"
#include "tests/support/steps.h"

namespace weft::cuda {

// A test with a context on the first GPU. With none it skips, unless WEFT_TEST_REQUIRE_CUDA is set.
template <typename Param>
class ContextTest : public testing::TestWithParam<Param> {
 protected:
  void SetUp() override {
    const std::optional<DeviceInfo> device = FindDevice();
    if (!device) {
      ASSERT_EQ(std::getenv("WEFT_TEST_REQUIRE_CUDA"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "there is no GPU";
    }
    context_.emplace(*device);
  }

  HostMatrix OnHost(const DeviceBuffer& buffer) {
    HostMatrix matrix(buffer.tensor().rows, buffer.tensor().columns);
    Download(*context_, buffer.tensor(), matrix.values);
    return matrix;
  }

  std::optional<Context> context_;
};

}  // namespace weft::cuda
