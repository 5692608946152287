#include "runtime/generator/device_model.h"

#include <algorithm>
#include <utility>

#include "runtime/base/status.h"
#include "runtime/generator/device.h"
#include "runtime/generator/sizing.h"

namespace weft {
namespace {

absl::Status Health(const Backend& backend) {
  const auto failure = backend.failure();
  return failure ? absl::FailedPreconditionError(*failure) : absl::OkStatus();
}

absl::StatusOr<DType> CacheDType(const GeneratorOptions& options, const Backend& backend) {
  if (backend.kind() == DeviceKind::kCpu) {
    return options.kv_cache_dtype.value_or(options.dtype.value_or(DType::kF16));
  }
  if (options.kv_cache_dtype.value_or(backend.activation_dtype()) != backend.activation_dtype()) {
    return absl::InvalidArgumentError("on a GPU, --kv-cache-dtype and --dtype must be the same");
  }
  return backend.activation_dtype();
}

void WarmUp(Pipeline& pipeline) {
  pipeline.Submit({.tokens = {0},
                   .positions = {0},
                   .cu_seqlens = {0, 1},
                   .pages = {0},
                   .cu_pages = {0, 1},
                   .samples = {SampleRow{}}});
  pipeline.Wait();
}

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceModel>> DeviceModel::Load(std::unique_ptr<Backend> backend,
                                                               const ModelFiles& files,
                                                               const GeneratorOptions& options) {
  const ModelConfig& config = files.config;
  Backend& device = *backend;
  auto self = std::make_unique<DeviceModel>();
  self->backend = std::move(backend);
  WEFT_ASSIGN_OR_RETURN(self->limits, PlanBatches(options, config, device.kind()));
  WEFT_ASSIGN_OR_RETURN(const DType cache_dtype, CacheDType(options, device));

  WEFT_ASSIGN_OR_RETURN(self->model,
                        Model::Load(files, device, options.weights, ThreadCount(options)));
  WEFT_RETURN_IF_ERROR(self->model->Reserve(self->limits));
  self->pipeline = device.CreatePipeline(
      {self->limits, config.attention, config.vocabulary},
      [loaded = self.get()](Step& step) { loaded->model->Forward(step, *loaded->cache); });
  WEFT_RETURN_IF_ERROR(Health(device));

  KvCacheShape& shape = self->cache_shape;
  shape = {.layers = config.layers,
           .kv_heads = config.attention.kv_heads,
           .head_size = config.attention.head_size,
           .dtype = cache_dtype,
           .int8 = options.int8_kv_cache};
  WEFT_ASSIGN_OR_RETURN(shape.pages,
                        PlanPages(options, self->limits, shape, device.kind(), device.memory()));
  self->limits.context = std::min(self->limits.context, shape.pages * kPageTokens);
  self->cache = device.CreateKvCache(shape);
  WEFT_RETURN_IF_ERROR(Health(device));

  WarmUp(*self->pipeline);
  WEFT_RETURN_IF_ERROR(Health(device));
  return self;
}

SchedulerOptions DeviceModel::scheduling(const GeneratorOptions& options) const {
  return {.limits = limits,
          .pages = cache_shape.pages,
          .draft_tokens = options.max_draft_tokens,
          .cheap_rows = CheapRows(backend->kind()),
          .fill_batches = options.max_batch_tokens.has_value()};
}

}  // namespace weft
