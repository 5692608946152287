// Qwen2 has biases on the queries, keys and values. Qwen3 has a norm on each query and key head.
// Both may have a sliding window in their later layers. Qwen3-MoE is Qwen3 with experts in place of
// most or all of its MLPs.
#include <algorithm>
#include <vector>

#include "runtime/model/families/llama_style.h"
#include "runtime/model/families/settings.h"

namespace weft::families {
namespace {

LlamaStyle ReadStyle(const JsonField& config, int kv_heads, int head_size, Blueprint& model) {
  if (const JsonField chunks = config["dual_chunk_attention_config"]; chunks.is_set()) {
    chunks.RefuseValue("Weft does not implement it; remove it, and stay within the trained length");
  }
  return {config,
          {.context = 32768, .kv_heads = kv_heads, .head_size = head_size, .window = 4096},
          model};
}

layers::AttentionSpec WindowedAttention(const JsonField& config, const LlamaStyle& style,
                                        int layer) {
  if (!config["use_sliding_window"].Or(false)) return style.Attention(layer);
  const int first_sliding = config["max_window_layers"].Integer(0, kMostLayers).value_or(28);
  return style.Attention(layer, style.Slides(layer, layer >= first_sliding));
}

bool HasExperts(const JsonField& config, int layer) {
  const auto dense = config["mlp_only_layers"].Or(std::vector<int32_t>());
  return std::ranges::count(dense, layer) == 0 &&
         (layer + 1) % ReadSize(config["decoder_sparse_step"], kMostLayers, 1) == 0;
}

}  // namespace

void Qwen2(const JsonField& config, Blueprint& model) {
  const LlamaStyle style = ReadStyle(config, /*kv_heads=*/32, /*head_size=*/0, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = WindowedAttention(config, style, layer);
    attention.qkv_biased = true;
    style.AddBlock(layer, attention, style.Mlp(layer));
  }
  style.AddEnds();
}

void Qwen3(const JsonField& config, Blueprint& model) {
  const LlamaStyle style = ReadStyle(config, /*kv_heads=*/32, /*head_size=*/128, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = WindowedAttention(config, style, layer);
    attention.qkv_biased = attention.output_biased = config["attention_bias"].Or(false);
    attention.norms = style.HeadNorms(layer, attention.shape.head_size);
    style.AddBlock(layer, attention, style.Mlp(layer));
  }
  style.AddEnds();
}

void Qwen3Moe(const JsonField& config, Blueprint& model) {
  const LlamaStyle style = ReadStyle(config, /*kv_heads=*/4, /*head_size=*/0, model);
  const ExpertCounts counts =
      ReadExpertCounts(FirstSet(config["num_experts"], config["num_local_experts"]),
                       config["num_experts_per_tok"], {.all = 128, .chosen = 8});
  for (int layer = 0; layer < model.config.layers; ++layer) {
    // Unlike Qwen3, it has a window in all layers or in none.
    layers::AttentionSpec attention =
        style.Attention(layer, config["use_sliding_window"].Or(false));
    attention.qkv_biased = attention.output_biased = config["attention_bias"].Or(false);
    attention.norms = style.HeadNorms(layer, attention.shape.head_size);
    layers::MixtureSpec mixture = style.Mixture(layer, counts);
    mixture.experts.width = ReadSize(config["moe_intermediate_size"], kWidest, 768);
    mixture.experts.routing.renormalizes = config["norm_topk_prob"].Or(false);
    style.AddBlock(layer, attention,
                   HasExperts(config, layer) ? layers::Mixture(model, mixture)
                                             : layers::GatedMlp(model, style.Mlp(layer)));
  }
  style.AddEnds();
}

}  // namespace weft::families
