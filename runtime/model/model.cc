#include "runtime/model/model.h"

#include <new>

#include "absl/strings/str_cat.h"
#include "kernels/check.h"
#include "runtime/base/status.h"
#include "runtime/model/memory.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const ModelFiles& files, Backend& backend,
                                                   const WeightOptions& options,
                                                   const BatchLimits& limits, int threads,
                                                   const LoadProgress& on_progress) {
  WEFT_ASSIGN_OR_RETURN(const WeightPlan plan,
                        PlanWeights(*files.layout, options, backend.traits()));
  auto model = std::make_unique<Model>();
  model->blueprint_ = files.blueprint;
  model->pipeline_shape_ = {limits, files.blueprint->inventory.attention_shapes,
                            files.config.vocabulary, files.blueprint->inventory.attention_windows};
  model->description_ = plan.description;
  try {
    WEFT_ASSIGN_OR_RETURN(model->weights_,
                          LoadWeights(files, plan, limits.context, backend, threads, on_progress));
    WEFT_RETURN_IF_ERROR(model->AllocateWorkspace(backend, threads));
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrCat(files.checkpoint->source(),
                     ": the host ran out of memory while loading it for a context of ",
                     limits.context, " tokens; use a smaller model, or lower --max-context"));
  }
  return model;
}

absl::Status Model::AllocateWorkspace(Backend& backend, int threads) {
  const BatchLimits& limits = pipeline_shape_.limits;
  for (const RotarySpec& rotary : blueprint_->inventory.rotaries) {
    WEFT_ASSIGN_OR_RETURN(const RotaryTable table, TabulateRotary(rotary, limits.context, threads));
    workspace_.rotaries.push_back(backend.Load(table));
  }
  for (const ScratchSpec& spec : blueprint_->inventory.scratch) {
    const Tensor shape = ShapeOf(spec, backend.traits(), limits);
    workspace_.scratch.push_back(backend.Allocate(shape.dtype, shape.rows, shape.columns));
  }
  residual_ = backend.Allocate(DType::kF32, limits.tokens, config().hidden_size);
  return CheckAllocations(backend);
}

absl::Status Model::AllocateCaches(Backend& backend, const CachePlan& plan, int pages) {
  pipeline_shape_.tables = plan.layout.tables;
  pipeline_shape_.state_pages = plan.layout.state_pages;
  workspace_.paged_layers.clear();
  workspace_.caches.clear();
  workspace_.page_memory.reset();
  if (plan.shares_pages()) {
    workspace_.page_memory = backend.CreatePageMemory(pages, plan.page_bytes);
    WEFT_RETURN_IF_ERROR(CheckAllocations(backend));
  }
  for (KvCacheShape shape : plan.caches) {
    shape.pages = pages;
    shape.placement.memory = workspace_.page_memory.get();
    if (!plan.shares_pages()) shape.placement = {};
    workspace_.caches.push_back(backend.CreateKvCache(shape));
  }
  for (const auto [cache, layer] : plan.places) {
    workspace_.paged_layers.push_back({workspace_.caches[cache].get(), layer});
  }
  return CheckAllocations(backend);
}

size_t Model::cache_bytes() const {
  size_t bytes = workspace_.page_memory ? workspace_.page_memory->bytes() : 0;
  for (const std::unique_ptr<KvCache>& cache : workspace_.caches) bytes += cache->bytes();
  return bytes;
}

void Model::Forward(Step& step) const {
  WEFT_CHECK(workspace_.paged_layers.size() == blueprint_->inventory.paged_layers.size());
  const Pass pass(step, weights_, workspace_);
  const Tensor residual = residual_->tensor().Rows(0, step.tokens());
  for (const Stage& stage : blueprint_->stages) stage(pass, residual);
}

}  // namespace weft
