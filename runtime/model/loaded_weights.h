// An inventory's weights in a back end's memory, and how they get there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/model/adapter_weights.h"
#include "runtime/model/weight_options.h"

namespace weft {

struct ModelFiles;
struct WeightPlan;

// A projection is usually one matrix. Where its parts could not be fused, each makes some columns.
struct LoadedMatrix {
  std::unique_ptr<LinearLayer> layer;
  int first_column = 0;
  int columns = 0;
  bool multiplies = false;  // With the gate that is already in those columns.
};

// The lists are in the inventory's order.
struct LoadedWeights {
  std::unique_ptr<LinearLayer> embedding;  // Null if the head serves as the table too.
  std::unique_ptr<LinearLayer> head;
  std::vector<std::vector<LoadedMatrix>> projections;
  std::vector<std::unique_ptr<ExpertLayer>> experts;
  std::vector<std::unique_ptr<LatentLayer>> latents;
  std::vector<std::unique_ptr<DeltaLayer>> deltas;
  std::vector<std::unique_ptr<NormLayer>> norms;
  std::vector<std::unique_ptr<Buffer>> vectors;
  std::vector<std::unique_ptr<LinearLayer>> lookups;
  std::vector<AdapterSite> sites;  // One for each matrix of the projections.
  size_t bytes = 0;
  uint64_t digest = 0;
};

// Holds one projection, or one layer's experts, at a time in host memory, beside what the back end
// keeps. The context limit is only for the digest.
absl::StatusOr<LoadedWeights> LoadWeights(const ModelFiles& files, const WeightPlan& plan,
                                          int context, Backend& backend, int threads,
                                          const LoadProgress& on_progress);

// RESOURCE_EXHAUSTED if the back end has failed, which before any step means that memory ran out.
absl::Status CheckAllocations(const Backend& backend);

}  // namespace weft
