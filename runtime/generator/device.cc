#include "runtime/generator/device.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/generator/memory_plan.h"
#include "runtime/generator/sizing.h"
#include "runtime/model/families/families.h"

namespace weft {
namespace {

CudaOpening OpenCudaFor(const GeneratorOptions& options, const Blueprint& model) {
  CudaOpening opening = OpenCudaBackend(options.cuda_device, GpuActivations(options, model.config),
                                        {options.cuda, LogInfo, LogWarning, options.cuda_tuning});
  if (!opening.backend) return opening;
  if (auto refusal = WhyNotOn(*opening.backend, model)) return {nullptr, *refusal};
  return opening;
}

}  // namespace

DType GpuActivations(const GeneratorOptions& options, const ModelConfig& config) {
  // The wish for a type of cache is no reason to spoil every result.
  if (config.overflows_f16) return options.dtype.value_or(DType::kBF16);
  // Only a model that was made and kept in f16 is known to stay within its range.
  const bool fits_f16 = config.dtype == DType::kF16 && !config.made_in_bf16;
  // A GPU keeps its cache in the activations' type, so either flag sets both.
  return options.dtype.value_or(
      options.kv_cache_dtype.value_or(fits_f16 ? DType::kF16 : DType::kBF16));
}

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const GeneratorOptions& options,
                                                    const Blueprint& model) {
  if (options.device != DeviceKind::kCpu) {
    CudaOpening opening = OpenCudaFor(options, model);
    if (opening.backend) return std::move(opening.backend);
    if (options.device == DeviceKind::kCuda) {
      return absl::FailedPreconditionError(absl::StrCat("--device cuda: ", opening.why_not));
    }
    LogInfo(absl::StrCat("not using a GPU: ", opening.why_not));
  }
  return OpenCpuBackend(SupportedInstructionSets().front(), ThreadCount(options));
}

absl::Status CheckModelFits(const GeneratorOptions& options, int64_t file_bytes) {
  WEFT_ASSIGN_OR_RETURN(const Blueprint model, ReadBlueprint(options.model));
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, OpenDevice(options, model));
  return CheckSettingsFit(model, file_bytes, *backend, options);
}

}  // namespace weft
