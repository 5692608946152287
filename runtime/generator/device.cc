#include "runtime/generator/device.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "runtime/base/log.h"
#include "runtime/generator/sizing.h"

namespace weft {
namespace {

CudaOpening OpenCudaFor(const GeneratorOptions& options, const ModelFiles& files) {
  // A GPU keeps its cache in the activations' type, so either flag sets both.
  // Only a model kept in f16 is known to stay within its range.
  const DType native = files.config.dtype == DType::kF16 ? DType::kF16 : DType::kBF16;
  const DType dtype = options.dtype.value_or(options.kv_cache_dtype.value_or(native));
  CudaOpening opening = OpenCudaBackend(options.cuda_device, dtype,
                                        {options.cuda, LogInfo, LogWarning, options.cuda_tuning});
  if (!opening.backend) return opening;
  if (auto refusal = files.WhyNotOn(*opening.backend)) return {nullptr, *refusal};
  return opening;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const GeneratorOptions& options,
                                                    const ModelFiles& files) {
  if (options.device != DeviceKind::kCpu) {
    CudaOpening opening = OpenCudaFor(options, files);
    if (opening.backend) return std::move(opening.backend);
    if (options.device == DeviceKind::kCuda) {
      return absl::FailedPreconditionError(absl::StrCat("--device cuda: ", opening.why_not));
    }
    LogInfo(absl::StrCat("not using a GPU: ", opening.why_not));
  }
  return OpenCpuBackend(SupportedInstructionSets().front(), ThreadCount(options));
}

}  // namespace weft
