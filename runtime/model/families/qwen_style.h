// What Qwen's families have in common.
#pragma once

#include "runtime/model/families/llama_style.h"

namespace weft::families {

class QwenStyle : public LlamaStyle {
 public:
  QwenStyle(const JsonField& config, const LlamaDefaults& defaults, Blueprint& model);

  // Whether the layer is among the later ones, which may have a window.
  bool HasWindow(int layer) const;
  // With a norm on each query head and key head.
  layers::AttentionSpec NormedAttention(int layer, bool slides) const;

  // In the families where some layers may be dense.
  bool HasExperts(int layer) const;
  layers::MixtureSpec RoutedExperts(int layer, ExpertCounts usual, int usual_width) const;
};

}  // namespace weft::families
