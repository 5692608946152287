#include "runtime/generator/device_model.h"

#include <algorithm>
#include <utility>

#include "runtime/base/status.h"
#include "runtime/generator/sizing.h"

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
  return absl::InvalidArgumentError("on " + backend.description() +
                                    ", --kv-cache-dtype and --dtype must be the same");
}

absl::Status SizePool(DeviceModel& device, const ModelFiles& files, const GeneratorOptions& options,
                      DeviceMemory left) {
  const size_t bytes_per_token =
      files.blueprint->inventory.CacheBytesPerToken(device.pool.dtype, device.pool.int8);
  WEFT_ASSIGN_OR_RETURN(device.pool.pages, PlanPages(options, device.limits, bytes_per_token,
                                                     device.backend->traits(), left));
  return absl::OkStatus();
}

// Refuses whatever cannot fit, before any weight is read.
absl::Status Plan(DeviceModel& device, const ModelFiles& files, const GeneratorOptions& options) {
  const Backend& backend = *device.backend;
  WEFT_ASSIGN_OR_RETURN(device.limits, PlanBatches(options, files.config, backend.traits()));
  WEFT_ASSIGN_OR_RETURN(device.pool.dtype, CacheDType(options, backend));
  device.pool.int8 = options.int8_kv_cache;
  WEFT_ASSIGN_OR_RETURN(const size_t model_bytes,
                        Model::PlanBytes(files, backend, options.weights, device.limits));
  DeviceMemory left = backend.memory();
  left.available -= std::min(left.available, model_bytes);
  return SizePool(device, files, options, left);
}

absl::Status Allocate(DeviceModel& device, const ModelFiles& files,
                      const GeneratorOptions& options) {
  Backend& backend = *device.backend;
  WEFT_ASSIGN_OR_RETURN(device.model, Model::Load(files, backend, options.weights, device.limits,
                                                  ThreadCount(options)));
  Model& model = *device.model;
  device.pipeline =
      backend.CreatePipeline(model.pipeline_shape(), [&model](Step& step) { model.Forward(step); });
  WEFT_RETURN_IF_ERROR(CheckAllocations(backend));
  // The plan could not know the back end's padding and scratch memory, so the pool gives way.
  WEFT_RETURN_IF_ERROR(SizePool(device, files, options, backend.memory()));
  device.limits.context = std::min(device.limits.context, device.pool.pages * kPageTokens);
  return model.AllocateCaches(backend, device.pool);
}

// Tries each kernel alone, and then a whole step, which also warms the device up.
absl::Status Check(DeviceModel& device) {
  device.backend->Check(device.model->pipeline_shape());
  device.pipeline->Submit({.tokens = {0},
                           .positions = {0},
                           .cu_seqlens = {0, 1},
                           .pages = {0},
                           .cu_pages = {0, 1},
                           .samples = {SampleRow{}}});
  device.pipeline->Wait();
  const auto failure = device.backend->failure();
  return failure ? absl::FailedPreconditionError(*failure) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceModel>> DeviceModel::Load(std::shared_ptr<Backend> backend,
                                                               const ModelFiles& files,
                                                               const GeneratorOptions& options) {
  auto device = std::make_unique<DeviceModel>();
  device->backend = std::move(backend);
  WEFT_RETURN_IF_ERROR(Plan(*device, files, options));
  WEFT_RETURN_IF_ERROR(Allocate(*device, files, options));
  WEFT_RETURN_IF_ERROR(Check(*device));
  return device;
}

SchedulerOptions DeviceModel::scheduling(const GeneratorOptions& options) const {
  return {.limits = limits,
          .pages = pool.pages,
          .draft_tokens = options.max_draft_tokens,
          .cheap_rows = backend->traits().cheap_rows,
          .fill_batches = options.max_batch_tokens.has_value()};
}

}  // namespace weft
