// Qwen2 has biases on the queries, keys and values. Qwen3 has a norm on each query and key head.
// Both may have a sliding window in their later layers.
#include "runtime/model/families/llama_style.h"
#include "runtime/model/families/settings.h"

namespace weft::families {
namespace {

LlamaStyle ReadStyle(const JsonField& config, int head_size, Blueprint& model) {
  if (const JsonField chunks = config["dual_chunk_attention_config"]; chunks.is_set()) {
    chunks.RefuseValue("Weft does not implement it; remove it, and stay within the trained length");
  }
  return {
      config, {.context = 32768, .kv_heads = 32, .head_size = head_size, .window = 4096}, model};
}

layers::AttentionSpec WindowedAttention(const JsonField& config, const LlamaStyle& style,
                                        int layer) {
  layers::AttentionSpec attention = style.Attention(layer);
  if (config["use_sliding_window"].Or(false)) {
    const int first_sliding = config["max_window_layers"].Integer(0, kMostLayers).value_or(28);
    attention.window = style.Window(layer, layer >= first_sliding);
  }
  return attention;
}

}  // namespace

void Qwen2(const JsonField& config, Blueprint& model) {
  const LlamaStyle style = ReadStyle(config, /*head_size=*/0, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = WindowedAttention(config, style, layer);
    attention.qkv_biased = true;
    style.AddBlock(layer, attention, style.Mlp(layer));
  }
  style.AddEnds();
}

void Qwen3(const JsonField& config, Blueprint& model) {
  const LlamaStyle style = ReadStyle(config, /*head_size=*/128, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = WindowedAttention(config, style, layer);
    attention.qkv_biased = attention.output_biased = config["attention_bias"].Or(false);
    attention.norms = {style.Norm(layer, "self_attn.q_norm", attention.shape.head_size),
                       style.Norm(layer, "self_attn.k_norm", attention.shape.head_size)};
    style.AddBlock(layer, attention, style.Mlp(layer));
  }
  style.AddEnds();
}

}  // namespace weft::families
