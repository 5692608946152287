// What a layer has at hand while it runs: the step, and the things that it asked the inventory for.
#pragma once

#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "runtime/model/inventory.h"
#include "runtime/model/loaded_weights.h"

namespace weft {

struct CacheLayer {
  KvCache* cache = nullptr;
  int layer = 0;
};

// The inventory's lists that are not weights, in a back end's memory and in the same order.
struct Workspace {
  std::vector<std::unique_ptr<Rotary>> rotaries;
  std::vector<std::unique_ptr<Buffer>> scratch;
  std::vector<CacheLayer> paged_layers;
  // What those point to, as the cache plan has it.
  std::unique_ptr<PageMemory> page_memory;  // Null if the caches own their memory.
  std::vector<std::unique_ptr<KvCache>> caches;
};

class Pass {
 public:
  Pass(Step& step, const LoadedWeights& weights, const Workspace& workspace)
      : step_(step), weights_(weights), workspace_(workspace) {}

  Step& step() const { return step_; }

  const LinearLayer& embedding() const { return weights_.embedding ? *weights_.embedding : head(); }
  const LinearLayer& head() const { return *weights_.head; }
  const NormLayer& operator[](Id<NormSpec> id) const { return *weights_.norms[id.index]; }
  const ExpertLayer& operator[](Id<ExpertsSpec> id) const { return *weights_.experts[id.index]; }
  const LatentLayer& operator[](Id<LatentSpec> id) const { return *weights_.latents[id.index]; }
  const DeltaLayer& operator[](Id<DeltaSpec> id) const { return *weights_.deltas[id.index]; }
  const Buffer& operator[](Id<VectorSpec> id) const { return *weights_.vectors[id.index]; }
  const LinearLayer& operator[](Id<LookupSpec> id) const { return *weights_.lookups[id.index]; }
  const Rotary& operator[](Id<RotarySpec> id) const { return *workspace_.rotaries[id.index]; }
  CacheLayer operator[](CachePlace id) const { return workspace_.paged_layers[id.index]; }
  PageMemory& page_memory() const { return *workspace_.page_memory; }

  Tensor AllRows(Id<ScratchSpec> id) const { return workspace_.scratch[id.index]->tensor(); }
  // A row for each token of the step.
  Tensor Rows(Id<ScratchSpec> id) const { return AllRows(id).Rows(0, step_.tokens()); }

  // A gated projection can only be stored.
  void Project(Id<ProjectionSpec> id, Tensor in, Tensor out,
               Combine combine = Combine::kStore) const {
    for (const LoadedMatrix& part : weights_.projections[id.index]) {
      step_.Linear(*part.layer, in, out.Columns(part.first_column, part.columns),
                   part.multiplies ? Combine::kMultiply : combine);
    }
  }

 private:
  Step& step_;
  const LoadedWeights& weights_;
  const Workspace& workspace_;
};

}  // namespace weft
