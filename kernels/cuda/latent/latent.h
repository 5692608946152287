// Step::LatentAttention.
#pragma once

#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/planner.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/latent/layer.h"

namespace weft::cuda::latent {

// Of the rows between the kernels, which then take 38 MB.
inline constexpr int kMostRows = 1 << 15;

// As Step::LatentAttention takes them.
struct LatentOperands {
  Tensor queries;
  Tensor latents;
  Tensor out;
};

// Serves the layers that have one number of heads. A step with more than `most_rows` heads of
// tokens takes its heads in equal groups, one after the other, which changes no bit.
class LatentAttention {
 public:
  // `tables` are as in PipelineShape.
  LatentAttention(Context& context, int heads, const BatchLimits& limits,
                  std::shared_ptr<attention::Scratch> scratch, const std::vector<int>& tables = {0},
                  int most_rows = kMostRows);

  int heads() const { return heads_; }
  // Ready to plan a step whose operands have so many rows.
  attention::Planner& PlannerFor(int tokens);

  void Run(const attention::DevicePlan& plan, const DeviceLatent& layer,
           const attention::DeviceRotary& rotary, const attention::DeviceKvCache& cache,
           int cache_layer, const LatentOperands& operands);

 private:
  int HeadsAtOnce(int tokens) const;
  void Expand(DType dtype, int heads, const ExpandParams& params);

  Context& context_;
  int heads_;
  int most_rows_;
  attention::Planner planner_;
  Memory rows_;
  Memory tickets_;
  Memory arrivals_;
  std::shared_ptr<attention::Scratch> scratch_;
};

}  // namespace weft::cuda::latent
