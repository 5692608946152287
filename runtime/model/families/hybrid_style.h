// What Qwen3-Next and Qwen3.5 have in common. Three layers in four have gated DeltaNet in place of
// attention. The fourth gates its result, and rotates a quarter of each head. Every norm but
// DeltaNet's own multiplies by one plus its weight.
#pragma once

#include "runtime/model/families/qwen_style.h"
#include "runtime/model/layers/delta_net.h"

namespace weft::families {

class HybridStyle : public QwenStyle {
 public:
  HybridStyle(const JsonField& config, const UsualSizes& sizes, int usual_kv_heads,
              Blueprint& model);

  // Whichever of the two the layer has.
  Branch AttentionOrDeltaNet(int layer, layers::DeltaProjections projections) const;
  // The routed experts, and beside them a shared one with a gate of its own.
  Branch RoutedAndShared(int layer, ExpertCounts usual, bool renormalizes) const;

 private:
  bool Attends(int layer) const;

  const DeltaShape delta_shape_;
};

}  // namespace weft::families
