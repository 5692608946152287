#include "runtime/generator/device_model.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/generator/proof.h"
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
  if (!options.dtype) {
    return absl::InvalidArgumentError("--kv-cache-dtype f16 needs f16 activations on " +
                                      backend.description() +
                                      ", and this model's outgrow that type; use bf16 or int8");
  }
  return absl::InvalidArgumentError("on " + backend.description() +
                                    ", --kv-cache-dtype and --dtype must be the same");
}

absl::Status SizePool(DeviceModel& device, const GeneratorOptions& options, DeviceMemory left) {
  WEFT_ASSIGN_OR_RETURN(device.pages, PlanPages(options, device.limits, device.cache,
                                                device.backend->traits(), left));
  return absl::OkStatus();
}

// Refuses whatever cannot fit, before any weight is read.
absl::Status Plan(DeviceModel& device, const ModelFiles& files, const GeneratorOptions& options) {
  const Backend& backend = *device.backend;
  WEFT_ASSIGN_OR_RETURN(device.limits, PlanBatches(options, files.config, backend.traits()));
  WEFT_ASSIGN_OR_RETURN(const DType dtype, CacheDType(options, backend));
  if (options.int8_kv_cache && !files.blueprint->inventory.latent_shapes.empty()) {
    return absl::InvalidArgumentError(
        "--kv-cache-dtype int8 is not for latent attention, whose cache is already compressed; "
        "leave the flag out");
  }
  device.cache =
      PlanCache(files.blueprint->inventory, device.limits.context, {dtype, options.int8_kv_cache});
  WEFT_ASSIGN_OR_RETURN(const size_t model_bytes,
                        Model::PlanBytes(files, backend, options.weights, device.limits));
  DeviceMemory left = backend.memory();
  left.available -= std::min(left.available, model_bytes);
  return SizePool(device, options, left);
}

absl::Status StatusOf(const Backend& backend) {
  const auto failure = backend.failure();
  return failure ? absl::FailedPreconditionError(*failure) : absl::OkStatus();
}

void CreatePipeline(DeviceModel& device) {
  device.pipeline.reset();  // The new one needs its memory.
  const Model& model = *device.model;
  device.pipeline = device.backend->CreatePipeline(model.pipeline_shape(),
                                                   [&model](Step& step) { model.Forward(step); });
}

absl::Status Allocate(DeviceModel& device, const ModelFiles& files,
                      const GeneratorOptions& options) {
  Backend& backend = *device.backend;
  WEFT_ASSIGN_OR_RETURN(device.model, Model::Load(files, backend, options.weights, device.limits,
                                                  ThreadCount(options)));
  Model& model = *device.model;

  // The plan could not know the back end's padding, scratch memory, code and recordings. They all
  // take their room beside a pool of one page, and the real pool gives way.
  WEFT_RETURN_IF_ERROR(model.AllocateCaches(backend, device.cache, 1));
  backend.Tune(device.limits, [&model](Step& step) { model.Forward(step); });
  CreatePipeline(device);
  backend.Check(model.pipeline_shape());
  device.pipeline->RecordSteps();
  WEFT_RETURN_IF_ERROR(StatusOf(backend));
  WEFT_RETURN_IF_ERROR(SizePool(device, options, backend.memory()));
  device.limits.context =
      std::min(device.limits.context, device.cache.layout.LongestIn(device.pages));
  return model.AllocateCaches(backend, device.cache, device.pages);
}

// Records the steps that will serve, and tries them.
std::optional<std::string> RecordAndFindMismatch(DeviceModel& device, int rounds,
                                                 unsigned& proofs) {
  device.pipeline->RecordSteps();
  std::optional<std::string> mismatch;
  for (int round = 0; round < rounds && !mismatch; ++round) {
    mismatch = FindMismatch(*device.pipeline,
                            {device.proof_tokens, device.limits, device.pages,
                             device.model->config().vocabulary, ++proofs, device.cache.layout});
  }
  return mismatch;
}

absl::Status Prove(DeviceModel& device, const GeneratorOptions& options) {
  // The cause may be a race, which can hide for a round.
  constexpr int kRoundsAfterMismatch = 3;
  Backend& backend = *device.backend;
  device.proof_tokens =
      std::min({options.proof_tokens.value_or(backend.traits().proof_tokens), device.limits.context,
                MostProofTokens(device.cache.layout, device.pages)});
  unsigned proofs = 0;
  std::optional<std::string> mismatch = RecordAndFindMismatch(device, 1, proofs);
  while (mismatch) {
    const std::string problem =
        absl::StrCat(backend.description(),
                     " failed to prove that it gives the same bits in any batch: ", *mismatch);
    const std::optional<std::string> without = backend.FallBack();
    if (!without) return absl::FailedPreconditionError(problem);
    LogWarning(absl::StrCat(problem, "; trying without ", *without));
    CreatePipeline(device);
    mismatch = RecordAndFindMismatch(device, kRoundsAfterMismatch, proofs);
    if (!mismatch && !backend.failure()) {
      LogWarning(absl::StrCat("serving without ", *without, ", which is slower"));
    }
  }
  return StatusOf(backend);
}

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceModel>> DeviceModel::Load(std::shared_ptr<Backend> backend,
                                                               const ModelFiles& files,
                                                               const GeneratorOptions& options) {
  auto device = std::make_unique<DeviceModel>();
  device->backend = std::move(backend);
  WEFT_RETURN_IF_ERROR(Plan(*device, files, options));
  WEFT_RETURN_IF_ERROR(Allocate(*device, files, options));
  WEFT_RETURN_IF_ERROR(Prove(*device, options));
  return device;
}

SchedulerOptions DeviceModel::scheduling(const GeneratorOptions& options) const {
  return {.limits = limits,
          .pages = pages,
          .layout = cache.layout,
          .draft_tokens = options.max_draft_tokens,
          .cheap_rows = backend->traits().cheap_rows,
          .fill_batches = options.max_batch_tokens.has_value(),
          .vocabulary = model->config().vocabulary};
}

}  // namespace weft
