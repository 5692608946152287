// gpt-oss has a short window in every other layer, a sink for each head, and experts with a clamped
// gate. All of its linear layers but the head have biases.
#include "runtime/model/families/llama_style.h"

namespace weft::families {
namespace {

constexpr const char* kGptOssYarn = R"({
  "rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false})";

constexpr LlamaDefaults kGptOssDefaults{.context = 131072,
                                        .kv_heads = 8,
                                        .head_size = 64,
                                        .window = 128,
                                        .epsilon = 1e-5,
                                        .rotary = {.base = 150000, .parameters = kGptOssYarn}};

}  // namespace

void GptOss(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(config, kGptOssDefaults, model);
  model.config.dtype = DType::kBF16;  // Its releases do not say so.
  const ExpertCounts counts =
      ReadExpertCounts(FirstSet(config["num_local_experts"], config["num_experts"]),
                       config["num_experts_per_tok"], {.all = 128, .chosen = 4});
  if (config["swiglu_alpha"].Or(kClampedGateSlope) != kClampedGateSlope) {
    config["swiglu_alpha"].RefuseValue("Weft implements only 1.702");
  }
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = style.Attention(layer, style.Slides(layer, layer % 2 == 0));
    attention.qkv_biased = attention.output_biased = config["attention_bias"].Or(true);
    attention.has_sinks = true;
    layers::MixtureSpec mixture = style.Mixture(layer, counts);
    mixture.router = InLayer(layer, "mlp.router");
    mixture.router_biased = true;
    mixture.experts.interleaved = true;
    mixture.experts.activation = Activation::kClampedGate;
    mixture.experts.cap = ReadFactor(config["swiglu_limit"], 7);
    style.AddBlock(layer, attention, layers::Mixture(model, mixture));
  }
  style.AddEnds();
}

}  // namespace weft::families
