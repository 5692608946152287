#include "runtime/model/families/deepseek_style.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/model/layers/latent_attention.h"
#include "runtime/model/layers/residual.h"

namespace weft::families {
namespace {

// transformers takes a null in these for false.
bool TrueIfAbsent(const JsonField& flag) { return flag.Or(!flag.is_null()); }

Routing ReadRouting(const JsonField& config, ExpertCounts counts, const ExpertDefaults& usual) {
  RequireWord(config["scoring_func"], {"sigmoid"});
  RequireWord(config["topk_method"], {"noaux_tc"});
  const int groups = ReadSize(config["n_group"], Routing::kMostExperts, usual.groups);
  const int group_size = counts.all / groups;
  if (groups > 1 && (counts.all % groups != 0 || group_size < 2)) {
    config["n_group"].RefuseValue(
        absl::StrCat("it must divide the ", counts.all, " experts into groups of at least two"));
  }
  const int chosen_groups = ReadSize(config["topk_group"], groups,
                                     usual.chosen_groups <= groups ? usual.chosen_groups : 0);
  if (chosen_groups * group_size < counts.chosen) {
    config["topk_group"].RefuseValue(
        absl::StrCat("the chosen groups must hold a token's ", counts.chosen, " experts"));
  }
  return {.score = Routing::Score::kSigmoid,
          .chosen = counts.chosen,
          .renormalizes = TrueIfAbsent(config["norm_topk_prob"]),
          .groups = groups,
          .chosen_groups = chosen_groups};
}

LatentShape ReadLatentShape(const JsonField& config, int heads, int rotated,
                            const LatentDefaults& usual) {
  constexpr int kMultiple = layers::LatentAttentionSpec::kSizeMultiple;
  if (const JsonField size = config["head_dim"]; !size.is_neutral(rotated)) {
    size.RefuseValue(absl::StrCat("it must equal qk_rope_head_dim, ", rotated));
  }
  return {.heads = heads,
          .latent = ReadMultiple(config["kv_lora_rank"], kMultiple, kLargestHead, 512),
          .rotated = ReadMultiple(config["qk_rope_head_dim"], kMultiple, kLargestHead, rotated),
          .key_size = ReadSize(config["qk_nope_head_dim"], kLargestHead, usual.key_size),
          .value_size = ReadSize(config["v_head_dim"], kLargestHead, usual.value_size)};
}

}  // namespace

DeepseekStyle::DeepseekStyle(const JsonField& config, const LlamaDefaults& defaults,
                             Blueprint& model)
    : LlamaStyle(config, defaults, model) {
  if (const JsonField keys = config["index_topk"]; keys.is_set()) {
    keys.RefuseValue("Weft does not implement sparse attention");
  }
  if (const JsonField step = config["moe_layer_freq"]; !step.is_neutral(1)) {
    step.RefuseValue("Weft implements only 1");
  }
  // They follow the last layer, even in files that say there are none.
  const int drafts = FirstSet(config["num_nextn_predict_layers"], config["num_mtp_layers"])
                         .Integer(0, kMostLayers)
                         .value_or(1);
  for (int draft = 0; draft < std::max(drafts, 1); ++draft) {
    model.inventory.unused_prefixes.push_back(InLayer(model.config.layers + draft, ""));
  }
}

Branch DeepseekStyle::LatentAttention(int layer, const LatentDefaults& usual) const {
  const layers::AttentionSpec plain = Attention(layer);
  const JsonField rank = config_["q_lora_rank"];
  layers::LatentAttentionSpec spec{
      .module = plain.module,
      .shape = ReadLatentShape(config_, plain.shape.query_heads, plain.shape.head_size, usual),
      .query_rank = rank.is_null() ? 0 : ReadSize(rank, kWidest, usual.query_rank),
      .rotary = plain.rotary,
      .epsilon = 1e-6f,  // Whatever rms_norm_eps says.
      .biased = config_["attention_bias"].Or(false)};
  if (TrueIfAbsent(config_["rope_interleave"])) spec.rotary.style = RotaryStyle::kInterleaved;
  spec.scale = static_cast<float>(ReadScoreGain(config_, defaults_.rotary) /
                                  std::sqrt(spec.shape.key_size + spec.shape.rotated));
  return layers::LatentAttention(model_, spec);
}

Branch DeepseekStyle::RoutedAndShared(int layer, const ExpertDefaults& usual) const {
  const ExpertCounts counts =
      ReadExpertCounts(FirstSet(config_["n_routed_experts"], config_["num_local_experts"]),
                       config_["num_experts_per_tok"], usual.counts);
  const int width = ReadSize(config_["moe_intermediate_size"], kWidest, usual.width);
  layers::MixtureSpec mixture = Mixture(layer, counts);
  mixture.experts.width = width;
  mixture.experts.routing = ReadRouting(config_, counts, usual);
  mixture.experts.bias_tensor = mixture.router + ".e_score_correction_bias";
  mixture.gain = ReadFactor(config_["routed_scaling_factor"], usual.gain);
  Branch routed = layers::Mixture(model_, mixture);

  layers::MlpSpec shared = Mlp(layer);
  shared.module += ".shared_experts";
  shared.width = width * config_["n_shared_experts"].Integer(0, kWidest / width).value_or(1);
  if (shared.width == 0) return routed;
  return layers::Sum({std::move(routed), layers::GatedMlp(model_, shared)});
}

}  // namespace weft::families
