#include "runtime/generator/device_model.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/generator/memory_plan.h"
#include "runtime/generator/proof.h"
#include "runtime/generator/sizing.h"

namespace weft {
namespace {

absl::Status Plan(DeviceModel& device, const ModelFiles& files, const GeneratorOptions& options) {
  const Backend& backend = *device.backend;
  WEFT_ASSIGN_OR_RETURN(const WeightPlan weights,
                        PlanWeights(*files.layout, options.weights, backend.traits()));
  WEFT_ASSIGN_OR_RETURN(MemoryPlan plan, PlanMemory(files.checkpoint->source(), *files.blueprint,
                                                    weights, backend, options));
  device.limits = plan.limits;
  device.cache = std::move(plan.cache);
  return absl::OkStatus();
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
                                                  ThreadCount(options), options.on_progress));
  Model& model = *device.model;
  if (options.adapters.any()) model.AllowAdapters();

  // The plan could not know the back end's padding, scratch memory, code and recordings. They all
  // take their room beside a pool of one page, and the real pool gives way.
  WEFT_RETURN_IF_ERROR(model.AllocateCaches(backend, device.cache, 1));
  backend.Tune(device.limits, [&model](Step& step) { model.Forward(step); });
  CreatePipeline(device);
  backend.Check(model.pipeline_shape());
  device.pipeline->RecordSteps();
  WEFT_RETURN_IF_ERROR(StatusOf(backend));
  DeviceMemory left = backend.memory();
  WEFT_ASSIGN_OR_RETURN(device.adapter_room, SetAsideForAdapters(options.adapters, left));
  WEFT_ASSIGN_OR_RETURN(device.pages,
                        PlanPages(options, device.limits, device.cache, backend.traits(), left));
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
          .fill_batches = options.max_batch_tokens.has_value() || !options.has_streams,
          .vocabulary = model->config().vocabulary};
}

}  // namespace weft
