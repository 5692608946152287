// Ministral 3 is Mistral with YaRN, and with queries that grow in steps along the sequence.
#include "runtime/model/families/llama_style.h"

namespace weft::families {
namespace {

constexpr const char* kMinistralYarn = R"({
  "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
  "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1})";

constexpr LlamaDefaults kMinistralDefaults{
    .sizes = {.vocabulary = 131072, .layers = 34, .hidden = 4096, .mlp = 14336, .query_heads = 32},
    .context = 262144,
    .kv_heads = 8,
    .head_size = 128,
    .epsilon = 1e-5,
    .rotary = {.parameters = kMinistralYarn, .grows_queries = true}};

}  // namespace

void Ministral3(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(config, kMinistralDefaults, model);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    style.AddBlock(layer, style.Attention(layer, /*slides=*/true), style.Mlp(layer));
  }
  style.AddEnds();
}

}  // namespace weft::families
