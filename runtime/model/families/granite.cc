// Granite is Llama with four constants: on the embeddings, on attention's scores, on what each
// branch adds, and under the logits. GraniteMoE has experts in place of each MLP.
#include "runtime/model/families/llama_style.h"

namespace weft::families {
namespace {

// `make_mlp` takes a layer's number and the gain of its result.
template <typename MakeMlp>
void AddLayers(const JsonField& config, const LlamaStyle& style, int count, MakeMlp make_mlp) {
  const float gain = ReadFactor(config["residual_multiplier"], 1);
  for (int layer = 0; layer < count; ++layer) {
    layers::AttentionSpec attention = style.Attention(layer);
    attention.qkv_biased = attention.output_biased = config["attention_bias"].Or(false);
    attention.scale = ReadFactor(config["attention_multiplier"], 1);
    attention.gain = gain;
    style.AddBlock(layer, attention, make_mlp(layer, gain));
  }
  style.AddEnds({.embedding_gain = ReadFactor(config["embedding_multiplier"], 1),
                 .head_gain = 1 / ReadFactor(config["logits_scaling"], 1)});
}

}  // namespace

void Granite(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(config, {.context = 2048}, model);
  AddLayers(config, style, model.config.layers, [&](int layer, float gain) {
    layers::MlpSpec mlp = style.Mlp(layer);
    mlp.biased = config["mlp_bias"].Or(false);
    mlp.gain = gain;
    return layers::GatedMlp(model, mlp);
  });
}

void GraniteMoe(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(config, {.context = 2048}, model);
  const ExpertCounts counts = ReadExpertCounts(
      config["num_local_experts"], config["num_experts_per_tok"], {.all = 8, .chosen = 2});
  AddLayers(config, style, model.config.layers, [&](int layer, float gain) {
    layers::MixtureSpec mixture = style.Mixture(layer, counts);
    mixture.router = InLayer(layer, "block_sparse_moe.router.layer");
    mixture.experts.module = InLayer(layer, "block_sparse_moe");
    mixture.experts.stacked_up = "input_linear.weight";
    mixture.experts.stacked_down = "output_linear.weight";
    mixture.gain = gain;
    return layers::Mixture(model, mixture);
  });
}

}  // namespace weft::families
