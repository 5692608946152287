// Step::Attention, and what it keeps on the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/attention/planner.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/ops/norm.h"

namespace weft::cuda::attention {

// Why no kernel fits that shape, if none does.
std::optional<std::string> Refuse(const AttentionShape& shape);

// The kernels that can run prompts of that shape on that device. The first runs everywhere.
std::vector<PrefillKernel> PrefillCandidates(const DeviceInfo& device, const AttentionShape& shape);

// Such as "prefill attention with wgmma".
std::string Describe(PrefillKernel kernel);

class DeviceRotary : public Rotary {
 public:
  DeviceRotary(Context& context, const RotaryTable& table);

  size_t bytes() const override { return table_.bytes() + query_gains_.bytes(); }
  const RotaryView& view() const { return view_; }

 private:
  Memory table_;
  Memory query_gains_;
  RotaryView view_;
};

class DeviceKvCache : public KvCache {
 public:
  DeviceKvCache(Context& context, const KvCacheShape& shape);

  size_t bytes() const override { return memory_.bytes(); }
  const KvCacheShape& shape() const { return shape_; }
  // Where that layer's part of page 0 starts, and how far it is from there to that of page 1.
  char* layer(int index) const;
  uint32_t page_bytes() const { return page_bytes_; }

 private:
  KvCacheShape shape_;
  Memory memory_;  // [layer][page], or empty if the cache is placed.
  char* start_ = nullptr;
  size_t layer_bytes_ = 0;
  uint32_t page_bytes_ = 0;
};

// Applies the two RMS norms to the queries and the keys of `qkv`, in place. `key_norm` is null if
// there are no keys.
void NormalizeHeads(Context& context, const AttentionShape& shape, const DeviceNorm& query_norm,
                    const DeviceNorm* key_norm, Tensor qkv);

// A Plan in device memory.
struct DevicePlan {
  const TokenPlace* places = nullptr;
  const int32_t* pages = nullptr;
  const WorkItem* items = nullptr;
  // Null if there are no tiles of that kind.
  const ItemRange* narrow = nullptr;
  const ItemRange* wide = nullptr;
  int wide_items = 0;
  bool items_append = false;
};

// A copy of one plan on the device, for attention outside a pipeline.
class UploadedPlan {
 public:
  UploadedPlan(Context& context, const Plan& plan);

  const DevicePlan& view() const { return view_; }

 private:
  Memory places_;
  Memory pages_;
  Memory items_;
  Memory ranges_;
  DevicePlan view_;
};

// Room for unfinished sums. None outlives its launch, so all the layers of a pipeline share one,
// which grows as each Attention is made.
struct Scratch {
  Memory partials;
  Memory totals;

  static void Reserve(Context& context, Memory& memory, size_t bytes);
};

// Points `params` at a layer of the cache, and at the plan's table for it.
void SetCache(const DeviceKvCache& cache, int layer, const Planner& planner, const DevicePlan& plan,
              Params& params);

// Serves the layers that have one shape of heads and one window.
class Attention {
 public:
  // `window` is as in AttentionOptions, `prefill` is one of PrefillCandidates(), and `tables` are
  // as in PipelineShape.
  Attention(Context& context, const AttentionShape& shape, int window, const BatchLimits& limits,
            PrefillKernel prefill = PrefillKernel::kMma,
            std::shared_ptr<Scratch> scratch = std::make_shared<Scratch>(),
            const std::vector<int>& tables = {0});

  bool Serves(const AttentionShape& shape, int window) const {
    return shape == shape_ && window == window_;
  }
  Planner& planner() { return planner_; }

  void Run(const DevicePlan& plan, const AttentionOptions& options, const DeviceRotary& rotary,
           const DeviceKvCache& cache, Tensor qkv, Tensor out);

 private:
  void ApplyNorms(const AttentionOptions& options, Tensor qkv, Params& params);
  void Attend(TileKind kind, DType dtype, const Params& params);

  Context& context_;
  AttentionShape shape_;
  int window_;
  PrefillKernel prefill_;
  Planner planner_;
  Memory tickets_;
  Memory appenders_;
  Memory arrivals_;
  std::shared_ptr<Scratch> scratch_;
};

}  // namespace weft::cuda::attention
