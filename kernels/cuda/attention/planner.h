// Cuts a batch into work items, once a step. No choice made here changes a bit of the result.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/context.h"

namespace weft::cuda::attention {

struct Plan {
  std::vector<TokenPlace> places;
  std::vector<int32_t> pages;
  // Longest first.
  std::vector<WorkItem> narrow;
  std::vector<WorkItem> wide;
  // Whether the items append the new tokens to the cache, so that no other kernel has to.
  bool items_append = false;
};

class Planner {
 public:
  // `window` is as in AttentionOptions.
  Planner(const DeviceInfo& device, const AttentionShape& shape, int window,
          const BatchLimits& limits, PrefillKernel prefill = PrefillKernel::kMma);

  // As in Params.
  int window() const { return window_; }

  // Bounds on every plan.
  size_t most_pages() const;
  size_t most_items() const;
  int most_partials() const { return most_partials_; }

  // How many blocks to launch for a step of `tokens`. Context lengths have no part in it, so a
  // recorded step stays right as its sequences grow.
  int Blocks(TileKind kind, int tokens) const;

  // Allocates nothing. The plan is valid until the next call. With `narrow_only`, its items
  // are all narrow and they append, so that one recorded launch serves every such batch.
  const Plan& Make(const Batch& batch, bool narrow_only = false);

 private:
  int ResidentBlocks(TileKind kind) const;
  int64_t MostNarrowTiles(int tokens) const;
  int MostParts(TileKind kind) const;
  TileKind KindFor(int tokens, int length) const;
  void AddSequence(const Batch& batch, int sequence, bool narrow_only);
  void Divide(TileKind kind, std::vector<WorkItem>& items) const;
  void CountAppenders();

  DeviceInfo device_;
  AttentionShape shape_;
  BatchLimits limits_;
  PrefillKernel prefill_;
  int group_;
  int window_;
  int most_keys_;  // Of a tile.
  int most_pieces_;
  int most_partials_;
  std::vector<int> appenders_;  // At each sequence's first token.
  Plan plan_;
};

}  // namespace weft::cuda::attention
