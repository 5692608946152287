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
  // [sequence][page][table], from the tile of the oldest key that the sequence's rows see.
  std::vector<int32_t> pages;
  // Longest first.
  std::vector<WorkItem> narrow;
  std::vector<WorkItem> wide;
  // Whether the items append the new tokens to the cache, so that no other kernel has to.
  bool items_append = false;
};

class Planner {
 public:
  // `window` is as in AttentionOptions, and `tables` as in PipelineShape.
  Planner(const DeviceInfo& device, const AttentionShape& shape, int window,
          const BatchLimits& limits, PrefillKernel prefill = PrefillKernel::kMma,
          const std::vector<int>& tables = {0});

  // As in Params.
  int window() const { return window_; }

  // Plan::pages has only the tables that are sure to cover the window.
  int tables() const { return static_cast<int>(tables_.size()); }
  int IndexOfTable(int table) const;
  // Whether the two give the same places and pages.
  bool PagesLike(const Planner& other) const {
    return reach_ == other.reach_ && tables_ == other.tables_;
  }

  // From now on, plans for so many of a key/value head's query heads. The bounds stay as they are.
  void SetGroup(int group);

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
  bool is_latent() const { return shape_.head_size == kLatentHeadSize; }
  int RowsOf(TileKind kind) const;
  int ResidentBlocks(TileKind kind) const;
  int64_t MostNarrowTiles(int tokens) const;
  int MostParts(TileKind kind) const;
  TileKind KindFor(int tokens, int length) const;
  int32_t AddPages(const Batch& batch, int sequence, int first_position, int length);
  void AddSequence(const Batch& batch, int sequence, bool narrow_only);
  void Divide(TileKind kind, std::vector<WorkItem>& items) const;
  void CountAppenders();

  DeviceInfo device_;
  AttentionShape shape_;
  BatchLimits limits_;
  PrefillKernel prefill_;
  int group_;
  int window_;
  int reach_;  // The window, or the whole context.
  std::vector<int> tables_;
  int most_keys_;  // Of a tile.
  int most_pieces_;
  int most_partials_;
  std::vector<int> appenders_;  // At each sequence's first token.
  Plan plan_;
};

}  // namespace weft::cuda::attention
