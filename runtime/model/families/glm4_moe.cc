// GLM-4 MoE rotates half of each head. After its first layers it has DeepSeek-V3's experts: chosen
// by biased sigmoids from the best groups, and joined by shared ones that every token goes through.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/model/families/llama_style.h"
#include "runtime/model/layers/residual.h"

namespace weft::families {
namespace {

Routing ReadRouting(const JsonField& config, ExpertCounts counts) {
  const int groups = ReadSize(config["n_group"], Routing::kMostExperts, 1);
  const int group_size = counts.all / groups;
  if (groups > 1 && (counts.all % groups != 0 || group_size < 2)) {
    config["n_group"].RefuseValue(
        absl::StrCat("it must divide the ", counts.all, " experts into groups of at least two"));
  }
  const int chosen_groups = ReadSize(config["topk_group"], groups, 1);
  if (chosen_groups * group_size < counts.chosen) {
    config["topk_group"].RefuseValue(
        absl::StrCat("the chosen groups must hold a token's ", counts.chosen, " experts"));
  }
  return {.score = Routing::Score::kSigmoid,
          .chosen = counts.chosen,
          .renormalizes = config["norm_topk_prob"].Or(true),
          .groups = groups,
          .chosen_groups = chosen_groups};
}

Branch RoutedAndShared(const JsonField& config, const LlamaStyle& style, int layer,
                       Blueprint& model) {
  const ExpertCounts counts =
      ReadExpertCounts(FirstSet(config["n_routed_experts"], config["num_local_experts"]),
                       config["num_experts_per_tok"], {.all = 128, .chosen = 8});
  const int width = ReadSize(config["moe_intermediate_size"], kWidest, 1408);
  layers::MixtureSpec mixture = style.Mixture(layer, counts);
  mixture.experts.width = width;
  mixture.experts.routing = ReadRouting(config, counts);
  mixture.experts.bias_tensor = mixture.router + ".e_score_correction_bias";
  mixture.gain = ReadFactor(config["routed_scaling_factor"], 1);
  Branch routed = layers::Mixture(model, mixture);

  layers::MlpSpec shared = style.Mlp(layer);
  shared.module += ".shared_experts";
  shared.width = width * config["n_shared_experts"].Integer(0, kWidest / width).value_or(1);
  if (shared.width == 0) return routed;
  return layers::Sum({std::move(routed), layers::GatedMlp(model, shared)});
}

}  // namespace

void Glm4Moe(const JsonField& config, Blueprint& model) {
  const LlamaStyle style(
      config, {.context = 131072, .kv_heads = 8, .epsilon = 1e-5, .rotary = {.share = 0.5}}, model);
  const int dense_layers = config["first_k_dense_replace"].Integer(0, kMostLayers).value_or(1);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    layers::AttentionSpec attention = style.Attention(layer);
    attention.qkv_biased = config["attention_bias"].Or(false);
    if (config["use_qk_norm"].Or(false)) {
      attention.norms = style.HeadNorms(layer, attention.shape.head_size);
    }
    style.AddBlock(layer, attention,
                   layer < dense_layers ? layers::GatedMlp(model, style.Mlp(layer))
                                        : RoutedAndShared(config, style, layer, model));
  }
  style.AddEnds();

  // Layers that draft further tokens follow the last one, even in files that say there are none.
  const int drafts = FirstSet(config["num_nextn_predict_layers"], config["num_mtp_layers"])
                         .Integer(0, kMostLayers)
                         .value_or(1);
  for (int draft = 0; draft < std::max(drafts, 1); ++draft) {
    model.inventory.unused_prefixes.push_back(InLayer(model.config.layers + draft, ""));
  }
}

}  // namespace weft::families
