#include "runtime/model/families/qwen_style.h"

#include <algorithm>
#include <vector>

namespace weft::families {

QwenStyle::QwenStyle(const JsonField& config, const LlamaDefaults& defaults, Blueprint& model)
    : LlamaStyle(config, defaults, model) {
  if (const JsonField chunks = config["dual_chunk_attention_config"]; chunks.is_set()) {
    chunks.RefuseValue("Weft does not implement it; remove it, and stay within the trained length");
  }
}

bool QwenStyle::HasWindow(int layer) const {
  if (!config_["use_sliding_window"].Or(false)) return false;
  return Slides(layer, layer >= config_["max_window_layers"].Integer(0, kMostLayers).value_or(28));
}

layers::AttentionSpec QwenStyle::NormedAttention(int layer, bool slides) const {
  layers::AttentionSpec spec = Attention(layer, slides);
  spec.qkv_biased = spec.output_biased = config_["attention_bias"].Or(false);
  spec.norms = HeadNorms(layer, spec.shape.head_size);
  return spec;
}

bool QwenStyle::HasExperts(int layer) const {
  const auto dense = config_["mlp_only_layers"].Or(std::vector<int32_t>());
  return std::ranges::count(dense, layer) == 0 &&
         (layer + 1) % ReadSize(config_["decoder_sparse_step"], kMostLayers, 1) == 0;
}

layers::MixtureSpec QwenStyle::RoutedExperts(int layer, ExpertCounts usual, int usual_width) const {
  const JsonField all = FirstSet(config_["num_experts"], config_["num_local_experts"]);
  layers::MixtureSpec spec =
      Mixture(layer, ReadExpertCounts(all, config_["num_experts_per_tok"], usual));
  spec.experts.width = ReadSize(config_["moe_intermediate_size"], kWidest, usual_width);
  return spec;
}

}  // namespace weft::families
