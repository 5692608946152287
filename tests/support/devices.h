// Runs a test on every back end:
//
//   class NormTest : public DeviceTest {};
//   TEST_P(NormTest, ScalesRows) { ... backend() ... }
//   WEFT_TEST_ON_DEVICES(NormTest);
//
// A test's name ends in its device's, so --gtest_filter='*/cuda_f16' chooses one.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/cpu.h"

namespace weft {

struct TestDevice {
  std::string name;
  DeviceKind kind = DeviceKind::kCpu;
  DType activations = DType::kF32;
  InstructionSet instruction_set = InstructionSet::kPortable;  // Of a CPU.
};

void PrintTo(const TestDevice& device, std::ostream* out);

// Each instruction set of this build, cuda_f16 and cuda_bf16, whether or not this machine has them.
std::vector<TestDevice> TestDevices();

// Skips where the device is absent, but fails for CUDA if $WEFT_TEST_REQUIRE_CUDA is set. Also
// fails if the test leaves the back end failed.
class DeviceTest : public testing::TestWithParam<TestDevice> {
 protected:
  void SetUp() override;
  void TearDown() override;

  Backend& backend() { return *backend_; }

  // Another back end on the same device. A GPU ignores `threads`.
  static std::unique_ptr<Backend> OpenAnother(int threads);

 private:
  std::unique_ptr<Backend> backend_;
};

}  // namespace weft

#define WEFT_TEST_ON_DEVICES(suite)                                               \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::ValuesIn(::weft::TestDevices()), \
                           ::testing::PrintToStringParamName())
