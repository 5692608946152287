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
};

class Planner {
 public:
  Planner(const DeviceInfo& device, const AttentionShape& shape, const BatchLimits& limits);

  // Bounds on every plan.
  size_t most_pages() const;
  size_t most_items() const;
  int most_partials() const { return most_partials_; }

  // How many blocks to launch for a step of `tokens`. Context lengths have no part in it, so a
  // recorded step stays right as its sequences grow.
  int Blocks(TileKind kind, int tokens) const;

  // Allocates nothing. The plan is valid until the next call.
  const Plan& Make(const Batch& batch);

 private:
  int ResidentBlocks(TileKind kind) const;
  int64_t MostNarrowTiles(int tokens) const;
  TileKind KindFor(int tokens, int length) const;
  void AddSequence(const Batch& batch, int sequence);
  void DivideNarrowTiles();

  DeviceInfo device_;
  AttentionShape shape_;
  BatchLimits limits_;
  int group_;
  int most_pieces_;
  int most_partials_;
  Plan plan_;
};

}  // namespace weft::cuda::attention
