// Mixtral is Mistral with experts in place of each MLP.
#include "runtime/model/families/llama_style.h"

namespace weft::families {

void Mixtral(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(
      config, {.context = 131072, .kv_heads = 8, .epsilon = 1e-5, .rotary = {.base = 1e6}}, model);
  const ExpertCounts counts =
      ReadExpertCounts(FirstSet(config["num_local_experts"], config["num_experts"]),
                       config["num_experts_per_tok"], {.all = 8, .chosen = 2});
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::MixtureSpec mixture = style.Mixture(layer, counts);
    mixture.router = InLayer(layer, "block_sparse_moe.gate");
    mixture.experts.module = InLayer(layer, "block_sparse_moe.experts");
    mixture.experts.gate = "w1";
    mixture.experts.up = "w3";
    mixture.experts.down = "w2";
    style.AddBlock(layer, style.Attention(layer, /*slides=*/true), layers::Mixture(model, mixture));
  }
  style.AddEnds();
}

}  // namespace weft::families
