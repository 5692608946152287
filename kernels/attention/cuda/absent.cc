// Stands in for the CUDA kernels in a build without them.
#include "kernels/attention/devices.h"
#include "kernels/attention/refusal.h"

namespace weft::attn {
namespace {

[[noreturn]] void RefuseCuda() {
  throw Refusal{Status::Code::kDeviceError,
                "this build is for CPUs only; build it again with nvcc 12 or later on PATH"};
}

}  // namespace

bool BuiltWithCuda() { return false; }

void RunForward(const Problem& /*problem*/, const Cuda& /*cuda*/) { RefuseCuda(); }
void RunBackward(const Problem& /*problem*/, const Cuda& /*cuda*/) { RefuseCuda(); }

}  // namespace weft::attn
