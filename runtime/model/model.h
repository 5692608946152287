// A model on a back end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/model/blueprint.h"
#include "runtime/model/cache_plan.h"
#include "runtime/model/model_files.h"
#include "runtime/model/pass.h"
#include "runtime/model/weight_options.h"

namespace weft {

// Like all that a back end makes, it is used by one thread at a time and must not outlive it.
class Model {
 public:
  // Allocates all but the caches. Works on up to `threads` threads, which changes no bit.
  static absl::StatusOr<std::unique_ptr<Model>> Load(const ModelFiles& files, Backend& backend,
                                                     const WeightOptions& options,
                                                     const BatchLimits& limits, int threads,
                                                     const LoadProgress& on_progress = {});

  // Call it before the first Forward, and before making a pipeline, whose shape it completes. It
  // replaces any earlier caches, which voids recorded steps.
  absl::Status AllocateCaches(Backend& backend, const CachePlan& plan, int pages);

  // Call it before making a pipeline whose batches may have adapters.
  void AllowAdapters() { pipeline_shape_.takes_adapters = true; }

  // Queues a whole step, from embedding to sampling. Allocates nothing.
  void Forward(Step& step) const;

  const ModelConfig& config() const { return blueprint_->config; }
  const PipelineShape& pipeline_shape() const { return pipeline_shape_; }
  const Inventory& inventory() const { return blueprint_->inventory; }
  const std::vector<AdapterSite>& sites() const { return weights_.sites; }
  size_t weight_bytes() const { return weights_.bytes; }
  size_t cache_bytes() const;
  // How the weights are held, such as "bf16, quantized to int8 at load; int8 head".
  const std::string& description() const { return description_; }
  // Covers every weight byte that was read, the settings that shape the arithmetic, and the way
  // that the weights are held. The same for the same files on any machine.
  uint64_t digest() const { return weights_.digest; }

 private:
  absl::Status AllocateWorkspace(Backend& backend, int threads);

  std::shared_ptr<const Blueprint> blueprint_;
  PipelineShape pipeline_shape_;
  std::string description_;
  LoadedWeights weights_;
  Workspace workspace_;
  std::unique_ptr<Buffer> residual_;
};

}  // namespace weft
