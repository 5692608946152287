// GPT-J runs attention and the MLP side by side after one layer norm, and rotates only the first
// channels of a head, in neighbouring pairs.
#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/model/families/settings.h"
#include "runtime/model/layers/attention.h"
#include "runtime/model/layers/ends.h"
#include "runtime/model/layers/mlp.h"
#include "runtime/model/layers/residual.h"

namespace weft::families {
namespace {

RotarySpec ReadRotary(const JsonField& rotary_dim, int hidden_size, int head_size) {
  // With null, transformers sizes its table by n_embd, which suits only a model with one head.
  const int channels =
      rotary_dim.is_null() ? hidden_size : rotary_dim.Integer(2, kLargestHead).value_or(64);
  if (channels % 2 == 0 && channels <= head_size) {
    return PlainRotary(RotaryStyle::kInterleaved, 10000, channels);
  }
  rotary_dim.RefuseValue(absl::StrCat("it must be even, and at most the head size, ", head_size));
  return NoRotary();
}

}  // namespace

void GptJ(const JsonField& config, Blueprint& model) {
  model.config.vocabulary = config["vocab_size"].Size(kLargestVocabulary);
  const int hidden = model.config.hidden_size = config["n_embd"].Size(kWidest);
  model.config.layers = config["n_layer"].Size(kMostLayers);
  model.config.context = config["n_positions"].Integer(1, kLongestContext).value_or(2048);
  const int heads = config["n_head"].Size(kMostHeads);
  const int head_size = ShareAmongHeads(config["n_head"], heads, hidden);
  const float epsilon = config["layer_norm_epsilon"].Number(0, 1).value_or(1e-5);

  layers::AttentionSpec attention{.output = "out_proj",
                                  .shape = {heads, heads, head_size},
                                  .rotary = ReadRotary(config["rotary_dim"], hidden, head_size)};
  layers::MlpSpec mlp{
      .up = "fc_in",
      .down = "fc_out",
      .width = config["n_inner"].Integer(1, kWidest).value_or(4 * hidden),
      .activation = ReadActivation(config["activation_function"], Activation::kGeluTanh),
      .biased = true};
  for (int layer = 0; layer < model.config.layers; ++layer) {
    const std::string block = absl::StrCat("transformer.h.", layer);
    attention.module = block + ".attn";
    mlp.module = block + ".mlp";
    layers::AddResidual(
        model, {NormKind::kLayer, block + ".ln_1", hidden, epsilon},
        layers::Sum({layers::Attention(model, attention), layers::Mlp(model, mlp)}));
  }
  layers::AddEnds(model,
                  {.embedding = "transformer.wte",
                   .head = "lm_head",
                   .tied = config["tie_word_embeddings"].Or(false),
                   .head_biased = true},
                  {NormKind::kLayer, "transformer.ln_f", hidden, epsilon});
}

}  // namespace weft::families
