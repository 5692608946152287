#include "runtime/model/families/hybrid_style.h"

#include <utility>

#include "runtime/model/layers/residual.h"

namespace weft::families {
namespace {

constexpr int kUsualExpertWidth = 512;

DeltaShape ReadDeltaShape(const JsonField& config) {
  const auto read_head_size = [&](const char* key) {
    return ReadMultiple(config[key], DeltaShape::kCellColumns, kLargestHead, 128);
  };
  const int key_heads = ReadSize(config["linear_num_key_heads"], kMostHeads, 16);
  return {.key_heads = key_heads,
          .value_heads = ReadMultiple(config["linear_num_value_heads"], key_heads, kMostHeads, 32),
          .key_size = read_head_size("linear_key_head_dim"),
          .value_size = read_head_size("linear_value_head_dim")};
}

void RefuseOtherArithmetic(const JsonField& config) {
  if (const JsonField taps = config["linear_conv_kernel_dim"];
      !taps.is_neutral(DeltaShape::kTaps)) {
    taps.RefuseValue("Weft's convolution has 4 taps");
  }
  // The first follows the convolution too, and the second is what DeltaNet applies to z.
  for (const char* key : {"hidden_act", "output_gate_type"})
    RequireWord(config[key], {"silu", "swish"});
  if (const JsonField gate = config["attn_output_gate"]; !gate.Or(true)) {
    gate.RefuseValue("attention always has its gate in this family");
  }
}

}  // namespace

HybridStyle::HybridStyle(const JsonField& config, const UsualSizes& sizes, int usual_kv_heads,
                         Blueprint& model)
    : QwenStyle(config,
                {.sizes = sizes,
                 .context = 32768,
                 .kv_heads = usual_kv_heads,
                 .head_size = 256,
                 .other_layer_type = "linear_attention",
                 .rotary = {.share = 0.25, .has_sections = true},
                 .norm_scale = NormSpec::Scale::kOnePlusWeight},
                model),
      delta_shape_(ReadDeltaShape(config)) {
  RefuseOtherArithmetic(config);
  for (int layer = 0; layer < model.config.layers; ++layer) {
    if (Attends(layer)) return;
  }
  FirstSet(config["layer_types"], config["full_attention_interval"])
      .RefuseValue("at least one layer must have full attention");
}

bool HybridStyle::Attends(int layer) const {
  const int period = ReadSize(config_["full_attention_interval"], kMostLayers, 4);
  return HasFullAttention(layer, (layer + 1) % period == 0);
}

Branch HybridStyle::AttentionOrDeltaNet(int layer, layers::DeltaProjections projections) const {
  if (!Attends(layer)) {
    return layers::DeltaNet(model_,
                            {InLayer(layer, "linear_attn"), projections, delta_shape_, epsilon_});
  }
  layers::AttentionSpec spec = NormedAttention(layer, /*slides=*/false);
  spec.projections = layers::Projections::kGated;
  return layers::Attention(model_, spec);
}

Branch HybridStyle::RoutedAndShared(int layer, ExpertCounts usual, bool renormalizes) const {
  layers::MixtureSpec mixture = RoutedExperts(layer, usual, kUsualExpertWidth);
  mixture.experts.routing.renormalizes = renormalizes;
  Branch routed = layers::Mixture(model_, mixture);
  Branch shared = layers::WeightedMlp(
      model_, InLayer(layer, "mlp.shared_expert_gate"), InLayer(layer, "mlp.shared_expert"),
      ReadSize(config_["shared_expert_intermediate_size"], kWidest, kUsualExpertWidth));
  return layers::Sum({std::move(routed), std::move(shared)});
}

}  // namespace weft::families
