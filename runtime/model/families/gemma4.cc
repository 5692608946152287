// Gemma 4 has Gemma 3's blocks with plain norms, unscaled scores and normed values. The layers that
// do not slide have wider heads, and each layer's output is multiplied by a learned number. Some
// sizes have experts beside each MLP. The smallest have per-layer embeddings, and their last layers
// attend to the keys and values of earlier ones.
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/model/families/gemma_style.h"
#include "runtime/model/layers/layer_inputs.h"
#include "runtime/model/layers/residual.h"

namespace weft::families {
namespace {

using layers::Projections;

constexpr const char* kRotary = R"({
  "sliding_attention": {"rope_theta": 1e4},
  "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})";

LlamaDefaults Defaults(int context, int window) {
  LlamaDefaults defaults = kGemmaDefaults;
  defaults.sizes.vocabulary = 262144;
  defaults.sizes.layers = 30;
  defaults.context = context;
  defaults.window = window;
  defaults.rotary = kGemmaRotary;
  defaults.rotary.parameters = kRotary;
  defaults.norm_scale = NormSpec::Scale::kWeight;
  return defaults;
}

// Newer files give the heads of each layer that differs, under its number.
std::map<int, AttentionShape> ReadHeadsByLayer(const JsonField& overrides, AttentionShape usual,
                                               int count) {
  std::map<int, AttentionShape> shapes;
  for (const JsonField& settings : overrides.members()) {
    int layer = 0;
    if (!absl::SimpleAtoi(std::string(settings.name()), &layer) || layer < 0 || layer >= count) {
      settings.Refuse(absl::StrCat("is not the number of one of the ", count, " layers"));
    }
    shapes[layer] = ReadKvHeads(settings["num_key_value_heads"], settings["head_dim"], usual);
    for (const std::string& key : settings.unread_names()) {
      settings[key].RefuseValue("Weft lets layers differ only in head_dim and num_key_value_heads");
    }
  }
  return shapes;
}

class Composer : GemmaStyle {
 public:
  Composer(const JsonField& config, const LlamaDefaults& defaults, Blueprint& model)
      : GemmaStyle(config, defaults, model),
        count_(model.config.layers),
        first_shared_(count_ - config["num_kv_shared_layers"].Integer(0, count_ - 1).value_or(0)),
        keys_as_values_(config["attention_k_eq_v"].Or(false)),
        heads_by_layer_(ReadHeadsByLayer(config["per_layer_config"], Attention(0).shape, count_)) {
    // With "vision", only the tokens of an image see each other.
    const JsonField bidirectional = config["use_bidirectional_attention"];
    if (!bidirectional.is_neutral(0) && bidirectional.ToText() != R"("vision")") {
      bidirectional.RefuseValue("Weft lets a token see only the tokens before it");
    }
  }

  void AddLayers(int usual_input_width) {
    const std::optional<layers::LayerInputs> inputs = AddLayerInputs(usual_input_width);
    for (int layer = 0; layer < count_; ++layer) {
      AddAttention(layer, AttentionOf(layer));
      layers::MlpSpec mlp = Mlp(layer);
      if (layer >= first_shared_ && config_["use_double_wide_mlp"].Or(false)) mlp.width *= 2;
      if (config_["enable_moe_block"].Or(false)) {
        AddMlpAndExperts(layer, mlp);
      } else {
        AddMlp(layer, mlp);
      }
      if (inputs) AddInput(layer, *inputs);
      layers::AddScaling(model_, InLayer(layer, "layer_scalar"));
    }
    AddScaledEnds(ReadSoftcap(config_["final_logit_softcapping"], 0));
  }

 private:
  struct Pages {
    AttentionShape shape;
    CachePlace place;
  };

  AttentionShape HeadsOf(int layer, bool slides, AttentionShape usual) const {
    if (const JsonField by_layer = config_["per_layer_config"];
        by_layer.is_set() || by_layer.is_null()) {
      return heads_by_layer_.contains(layer) ? heads_by_layer_.at(layer) : usual;
    }
    if (slides) return usual;
    usual.head_size = 512;
    return ReadKvHeads(
        config_[keys_as_values_ ? "num_global_key_value_heads" : "num_key_value_heads"],
        config_["global_head_dim"], usual);
  }

  Branch AttentionOf(int layer) {
    // The last layer never slides, whatever layer_types says.
    const bool slides = layer + 1 < count_ && Slides(layer, (layer + 1) % 6 != 0);
    layers::AttentionSpec spec = Attention(layer, slides);
    spec.shape = HeadsOf(layer, slides, spec.shape);
    const int head_size = spec.shape.head_size;
    spec.rotary = ReadRotary(config_, defaults_.rotary, slides, head_size, model_.config.context);
    spec.scale = 1;
    spec.qkv_biased = spec.output_biased = config_["attention_bias"].Or(false);
    layers::AttentionNorms norms = HeadNorms(layer, head_size);
    norms.value.emplace(Norm(layer, "self_attn.v_norm", head_size)).scale = NormSpec::Scale::kOnes;
    spec.norms = norms;

    Pages& latest = slides ? latest_sliding_ : latest_full_;
    if (layer < first_shared_) {
      if (keys_as_values_ && !slides) spec.projections = Projections::kKeysAsValues;
      latest = {spec.shape, model_.inventory.AddPages(spec.shape, spec.window)};
      return layers::Attention(model_, spec, latest.place);
    }
    if (latest.shape != spec.shape) {
      config_["num_kv_shared_layers"].RefuseValue(absl::StrCat(
          "layer ", layer, " has no unshared layer of its type and heads to take keys from"));
    }
    spec.projections = Projections::kQueriesOnly;
    for (const char* unused : {".k_proj.", ".v_proj.", ".k_norm.", ".v_norm."}) {
      model_.inventory.unused_prefixes.push_back(spec.module + unused);
    }
    return layers::Attention(model_, spec, latest.place);
  }

  void AddMlpAndExperts(int layer, const layers::MlpSpec& mlp) const {
    layers::MixtureSpec mixture =
        Mixture(layer, ReadExpertCounts(config_["num_experts"], config_["top_k_experts"], {}));
    mixture.router = InLayer(layer, "router.proj");
    mixture.experts.module = InLayer(layer, "experts");
    mixture.experts.width = config_["moe_intermediate_size"].Size(kWidest);
    mixture.experts.gain_tensor = InLayer(layer, "router.per_expert_scale");
    NormSpec router_norm = Norm(layer, "router.scale");
    router_norm.scale = NormSpec::Scale::kVector;
    router_norm.gain = 1 / std::sqrt(static_cast<float>(router_norm.width));

    const layers::NormedBranch dense =
        layers::ThenNorm(model_,
                         layers::AfterNorm(model_, Norm(layer, "pre_feedforward_layernorm"),
                                           layers::GatedMlp(model_, mlp)),
                         Norm(layer, "post_feedforward_layernorm_1"));
    const layers::NormedBranch routed =
        layers::ThenNorm(model_,
                         layers::MixtureAfterNorms(model_, mixture, router_norm,
                                                   Norm(layer, "pre_feedforward_layernorm_2")),
                         Norm(layer, "post_feedforward_layernorm_2"));
    layers::AddResidual(model_, layers::NormOfSum(model_, dense, routed,
                                                  Norm(layer, "post_feedforward_layernorm")));
  }

  std::optional<layers::LayerInputs> AddLayerInputs(int usual_width) const {
    constexpr int kMultiple = layers::LayerInputsSpec::kWidthMultiple;
    const JsonField given = config_["hidden_size_per_layer_input"];
    const int width =
        given.is_null() ? 0 : given.Integer(0, kWidest / count_).value_or(usual_width);
    if (width == 0) return std::nullopt;
    if (width % kMultiple != 0) {
      given.RefuseValue(absl::StrCat("it must be a multiple of ", kMultiple));
    }
    const JsonField rows = config_["vocab_size_per_layer_input"];
    if (ReadSize(rows, kLargestVocabulary, defaults_.sizes.vocabulary) !=
        model_.config.vocabulary) {
      rows.RefuseValue(absl::StrCat("it must equal vocab_size, ", model_.config.vocabulary));
    }
    NormSpec norm = Norm(0, "", width);
    norm.module = "model.per_layer_projection_norm";
    return layers::LayerInputs(model_, {.table = "model.embed_tokens_per_layer",
                                        .projection = "model.per_layer_model_projection",
                                        .norm = norm,
                                        .activation = Mlp(0).activation});
  }

  void AddInput(int layer, const layers::LayerInputs& inputs) const {
    const Branch mlp = inputs.Mlp(layer, InLayer(layer, "per_layer_input_gate"),
                                  InLayer(layer, "per_layer_projection"));
    layers::AddResidual(model_, layers::NoNorm(model_),
                        layers::ThenNorm(model_, mlp, Norm(layer, "post_per_layer_input_norm")));
  }

  const int count_;
  const int first_shared_;
  const bool keys_as_values_;
  const std::map<int, AttentionShape> heads_by_layer_;
  // Of the last layer of each type that has keys and values of its own.
  Pages latest_sliding_;
  Pages latest_full_;
};

}  // namespace

void Gemma4(const JsonField& config, Blueprint& model) {
  Composer(config, Defaults(/*context=*/131072, /*window=*/512), model)
      .AddLayers(/*usual_input_width=*/256);
}

void Gemma4Unified(const JsonField& config, Blueprint& model) {
  for (const char* key : {"enable_moe_block", "hidden_size_per_layer_input"}) {
    if (!config[key].is_neutral(0)) config[key].RefuseValue("gemma4_unified has no such part");
  }
  Composer(config, Defaults(/*context=*/262144, /*window=*/1024), model)
      .AddLayers(/*usual_input_width=*/0);
}

}  // namespace weft::families
