// What DeepSeek-V3 and GLM's families have in common.
#pragma once

#include "runtime/model/families/llama_style.h"

namespace weft::families {

// What a family assumes for the keys that config.json lacks, as is the next.
struct ExpertDefaults {
  ExpertCounts counts;
  int width = 0;
  int groups = 1;
  int chosen_groups = 1;
  float gain = 1;
};

struct LatentDefaults {
  int query_rank = 0;
  int key_size = 0;
  int value_size = 0;
};

// With latent attention, the only channels that look like Llama's head are those that turn.
constexpr LlamaDefaults WithLatentHeads(LlamaDefaults defaults) {
  defaults.head_size = 64;
  defaults.head_size_key = "qk_rope_head_dim";
  return defaults;
}

class DeepseekStyle : public LlamaStyle {
 public:
  // Also has the layers that draft further tokens passed over.
  DeepseekStyle(const JsonField& config, const LlamaDefaults& defaults, Blueprint& model);

  // The style's defaults must come from WithLatentHeads.
  Branch LatentAttention(int layer, const LatentDefaults& usual) const;

  // Experts chosen by biased sigmoids from the best groups, and shared ones for every token.
  Branch RoutedAndShared(int layer, const ExpertDefaults& usual) const;
};

}  // namespace weft::families
