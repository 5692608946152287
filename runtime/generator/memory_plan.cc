#include "runtime/generator/memory_plan.h"

#include <algorithm>

#include "runtime/base/status.h"
#include "runtime/generator/sizing.h"
#include "runtime/model/layout.h"
#include "runtime/model/memory.h"

namespace weft {
namespace {

absl::StatusOr<DType> CacheDType(const GeneratorOptions& options, const Backend& backend) {
  const Traits traits = backend.traits();
  if (!traits.has_one_float_type) {
    return options.kv_cache_dtype.value_or(options.dtype.value_or(DType::kF16));
  }
  if (options.kv_cache_dtype.value_or(traits.activations) == traits.activations) {
    return traits.activations;
  }
  if (!options.dtype) {
    return absl::InvalidArgumentError("--kv-cache-dtype f16 needs f16 activations on " +
                                      backend.description() +
                                      ", and this model's outgrow that type; use bf16 or int8");
  }
  return absl::InvalidArgumentError("on " + backend.description() +
                                    ", --kv-cache-dtype and --dtype must be the same");
}

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(const std::string& source, const Blueprint& model,
                                      const WeightPlan& weights, const Backend& backend,
                                      const GeneratorOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const BatchLimits limits,
                        PlanBatches(options, model.config, backend.traits()));
  WEFT_ASSIGN_OR_RETURN(const DType dtype, CacheDType(options, backend));
  if (options.int8_kv_cache && !model.inventory.latent_shapes.empty()) {
    return absl::InvalidArgumentError(
        "--kv-cache-dtype int8 is not for latent attention, whose cache is already compressed; "
        "leave the flag out");
  }
  const CachePlan cache =
      PlanCache(model.inventory, limits.context, {dtype, options.int8_kv_cache});
  WEFT_ASSIGN_OR_RETURN(const DeviceMemory left,
                        MemoryLeftBy(source, model, weights, limits, backend));
  WEFT_RETURN_IF_ERROR(PlanPages(options, limits, cache, backend.traits(), left).status());
  return MemoryPlan{limits, cache};
}

absl::Status CheckSettingsFit(const Blueprint& model, int64_t file_bytes, const Backend& backend,
                              const GeneratorOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const QuantizationConfig quantization,
                        ReadQuantizationConfig(options.model));
  WEFT_ASSIGN_OR_RETURN(WeightPlan weights, PlanWeights(AssumeLayout(model, quantization),
                                                        options.weights, backend.traits()));
  // Settings can overstate a model, as when they name a wider type than its tensors have.
  if (const auto files = static_cast<size_t>(file_bytes); files < weights.stored_bytes) {
    weights.peak_bytes = weights.estimated_bytes = std::min(weights.estimated_bytes, files);
  }
  return PlanMemory(options.served_name, model, weights, backend, options).status();
}

}  // namespace weft
