#include "tests/support/devices.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "kernels/cuda/cuda.h"

namespace weft {
namespace {

// The tests' models are too small to be tuned, so on Hopper they would never reach its own kernels.
CudaOpening OpenCuda(DType activations) {
  return OpenCudaBackend(0, activations, {.tuning = {.prefers_sm90a = true}});
}

}  // namespace

void PrintTo(const TestDevice& device, std::ostream* out) { *out << device.name; }

std::vector<TestDevice> TestDevices() {
  return {{"cpu_portable", DeviceKind::kCpu, DType::kF32, InstructionSet::kPortable},
#if defined(__x86_64__)
          {"cpu_avx2", DeviceKind::kCpu, DType::kF32, InstructionSet::kAvx2},
          {"cpu_avx512", DeviceKind::kCpu, DType::kF32, InstructionSet::kAvx512},
#elif defined(__aarch64__)
          {"cpu_neon", DeviceKind::kCpu, DType::kF32, InstructionSet::kNeon},
#endif
          {"cuda_f16", DeviceKind::kCuda, DType::kF16},
          {"cuda_bf16", DeviceKind::kCuda, DType::kBF16}};
}

void DeviceTest::SetUp() {
  const TestDevice& device = GetParam();
  if (device.kind == DeviceKind::kCpu) {
    if (std::ranges::count(SupportedInstructionSets(), device.instruction_set) == 0) {
      GTEST_SKIP() << "this processor cannot run " << device.name;
    }
    backend_ = OpenAnother(2);
    return;
  }
  CudaOpening opening = OpenCuda(device.activations);
  backend_ = std::move(opening.backend);
  if (backend_) return;
  ASSERT_EQ(std::getenv("WEFT_TEST_REQUIRE_CUDA"), nullptr) << opening.why_not;
  GTEST_SKIP() << opening.why_not;
}

void DeviceTest::TearDown() {
  if (backend_) {
    EXPECT_EQ(backend_->failure(), std::nullopt);
  }
}

std::unique_ptr<Backend> DeviceTest::OpenAnother(int threads) {
  const TestDevice& device = GetParam();
  return device.kind == DeviceKind::kCpu ? OpenCpuBackend(device.instruction_set, threads)
                                         : OpenCuda(device.activations).backend;
}

}  // namespace weft
