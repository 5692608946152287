#include "runtime/model/families/rotary_settings.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/model/families/rotary_scalings.h"
#include "runtime/model/families/settings.h"

namespace weft::families {
namespace {

constexpr const char* kLayerTypes[] = {"full_attention", "sliding_attention"};

// The settings of one rotary embedding, out of all the places where a file may have them.
struct Parameters {
  JsonField scaling;
  double base = 0;
};

std::optional<double> Base(const JsonField& value) { return value.Number(2, 1e12); }

JsonField TypeOf(const JsonField& scaling) {
  return FirstSet(scaling["rope_type"], scaling["type"]);
}

JsonField GivenOrUsual(const JsonField& parameters, const RotaryDefaults& defaults) {
  if (parameters.is_set()) return parameters;
  return JsonField::ParseFile(defaults.parameters, "the usual rope_parameters").value();
}

Parameters ForAllLayers(const JsonField& config, const RotaryDefaults& defaults) {
  const JsonField older = config["rope_scaling"];
  const JsonField newer = config["rope_parameters"];
  const JsonField scaling = older.is_empty() ? GivenOrUsual(newer, defaults) : older;
  const JsonField base = FirstSet(scaling["rope_theta"], config["rope_theta"]);
  // transformers would drop this base along with rope_parameters, which nobody means.
  if (!base.is_set() && Base(newer["rope_theta"]).value_or(defaults.base) != defaults.base) {
    older.RefuseValue(
        "it would replace rope_parameters, which alone gives rope_theta; move its keys there");
  }
  return {scaling, Base(base).value_or(defaults.base)};
}

// rope_scaling and rope_theta, the older keys, are about the layers that do not slide.
Parameters ForLayerType(const JsonField& config, const RotaryDefaults& defaults,
                        const SlidingBase& sliding, bool slides) {
  const JsonField by_type = GivenOrUsual(config["rope_parameters"], defaults);
  const auto is_type = [](const std::string& key) {
    return std::ranges::count(kLayerTypes, key) > 0;
  };
  const std::vector<std::string> keys = by_type.names();
  // A flat object stands for both of those.
  const bool is_flat = !keys.empty() && std::ranges::none_of(keys, is_type);
  for (const std::string& key : keys) {
    if (is_flat || is_type(key)) continue;
    by_type[key].RefuseValue("in this family it belongs under full_attention or sliding_attention");
  }
  const JsonField newer = is_flat && !slides ? by_type : by_type[kLayerTypes[slides ? 1 : 0]];
  const JsonField older = config["rope_scaling"];
  const bool is_replaced = !slides && !older.is_empty();
  if (is_replaced && TypeOf(newer).Or<std::string>("default") != "default") {
    older.RefuseValue("the full_attention layers have a scaling already");
  }
  const JsonField scaling = is_replaced ? older : newer;
  const char* const base_key = slides ? sliding.key : "rope_theta";
  const JsonField base = FirstSet(FirstSet(scaling["rope_theta"], newer["rope_theta"]),
                                  FirstSet(by_type[base_key], config[base_key]));
  return {scaling, Base(base).value_or(slides ? sliding.usual : defaults.base)};
}

void RefuseUnusualRotation(const JsonField& config, const JsonField& scaling,
                           const RotaryDefaults& defaults) {
  for (const char* layer_type : kLayerTypes) {
    if (!scaling[layer_type].is_set()) continue;
    scaling[layer_type].RefuseValue(defaults.sliding
                                        ? "it belongs in rope_parameters itself"
                                        : "this family has one rotary embedding for all layers");
  }
  const auto refuse = [](const JsonField& value) {
    if (value.is_set()) value.RefuseValue("Weft does not implement it in this family");
  };
  refuse(config["llama_4_scaling_beta"]);
  if (!defaults.grows_queries) refuse(scaling["llama_4_scaling_beta"]);
  for (const JsonField& source : {config, scaling}) {
    if (!defaults.has_sections) refuse(source["mrope_section"]);
    for (const char* key : {"short_mscale", "long_mscale"}) refuse(source[key]);
    if (source["rope_interleaved"].Or(false)) {
      source["rope_interleaved"].RefuseValue("Weft rotates the halves of a head in this family");
    }
  }
}

// The first channels of a head are rotated as if they were all of it.
RotarySpec Partial(const JsonField& share, std::optional<double> usual_share, double base,
                   int head_size) {
  const double given = share.Number(0, 1).value_or(usual_share.value_or(1));
  const auto channels = static_cast<int>(head_size * given);
  if (!usual_share && given != 1) {
    share.RefuseValue("Weft rotates whole heads in this family");
  } else if (channels == 0 || channels % 2 != 0) {
    share.RefuseValue(absl::StrCat("it must leave pairs of a head's ", head_size, " channels"));
  }
  return PlainRotary(RotaryStyle::kHalves, base, channels);
}

// Pairs and exponents span the whole head, but only the first pairs turn.
RotarySpec Proportional(const JsonField& share, double factor, double base, int head_size) {
  RotarySpec rotary = PlainRotary(RotaryStyle::kHalves, base, head_size);
  const auto turning = static_cast<int>(share.Number(0, 1).value_or(1) * head_size) / 2;
  std::fill(rotary.frequencies.begin() + turning, rotary.frequencies.end(), 0.0f);
  ScaleLinearly(factor, rotary);
  absl::StrAppend(&rotary.description, ", of which ", 2 * turning, " turn");
  return rotary;
}

// Gives the context that the scaling is there to reach, or 0.
double Scale(const std::string& type, const Parameters& parameters, bool original_is_given,
             int context, RotarySpec& rotary) {
  const auto& [scaling, base] = parameters;
  if (type == "default") return 0;
  if (type == "dynamic") {
    // It changes nothing up to the trained length. Past it, the answer would depend on chunking.
    rotary.description += ", dynamic scaling up to the trained length";
    return 0;
  }
  if (type == "divided") {
    ScaleByDivisors(scaling["divisors"], base, rotary);
    return 0;
  }
  if (type != "linear" && type != "llama3" && type != "longrope" && type != "yarn") {
    TypeOf(scaling).RefuseValue(
        "Weft implements the rotary types linear, dynamic, llama3, longrope, proportional and "
        "yarn");
    return 0;
  }
  const JsonField given = scaling["factor"];
  const bool is_implied = type == "longrope" ? !given.is_set() : type == "yarn" && given.is_null();
  const double original = rotary.original_context;
  const double factor = is_implied ? context / original : RequiredFactor(given);
  absl::StrAppend(&rotary.description, ", ", type, " scaling by ", factor);
  if (type == "linear") ScaleLinearly(factor, rotary);
  if (type == "llama3") ScaleAsLlama3(scaling, factor, rotary);
  if (type == "longrope") ScaleAsLongRope(scaling, base, factor, rotary);
  if (type == "yarn") ScaleAsYarn(scaling, base, factor, rotary);
  // Qwen's users add YaRN to config.json and leave max_position_embeddings as it was.
  return type == "linear" || (type == "yarn" && original_is_given) ? original * factor : 0;
}

}  // namespace

RotarySpec ReadRotary(const JsonField& config, const RotaryDefaults& defaults, bool slides,
                      int head_size, int& context) {
  const Parameters parameters = defaults.sliding
                                    ? ForLayerType(config, defaults, *defaults.sliding, slides)
                                    : ForAllLayers(config, defaults);
  const auto& [scaling, base] = parameters;
  RefuseUnusualRotation(config, scaling, defaults);

  auto type = TypeOf(scaling).Or<std::string>("default");
  if (defaults.yarn_means_longrope && (type == "yarn" || type == "su")) type = "longrope";
  const JsonField share =
      FirstSet(scaling["partial_rotary_factor"], config["partial_rotary_factor"]);
  if (type == "proportional") {
    const double factor = scaling["factor"].is_set() ? RequiredFactor(scaling["factor"]) : 1;
    return Proportional(share, factor, base, head_size);
  }

  RotarySpec rotary = Partial(share, defaults.share, base, head_size);
  const char* original_key = "original_max_position_embeddings";
  const std::optional<int> original =
      FirstSet(config[original_key], scaling[original_key]).Integer(1, kLongestContext);
  rotary.original_context = original.value_or(defaults.original_context.value_or(context));
  const double reach = Scale(type, parameters, original.has_value(), context, rotary);
  // Where only some layers are scaled, max_position_embeddings already counts the factor.
  if (!defaults.sliding) context = std::clamp<double>(reach, context, kLongestContext);

  rotary.query_growth = scaling["llama_4_scaling_beta"].Number(0, 100).value_or(0);
  if (rotary.query_growth != 0) {
    absl::StrAppend(&rotary.description, ", queries that grow every ", rotary.original_context,
                    " positions");
  }
  return rotary;
}

double ReadScoreGain(const JsonField& config, const RotaryDefaults& defaults) {
  const JsonField scaling = ForAllLayers(config, defaults).scaling;
  const double weight = scaling["mscale_all_dim"].Number(0, 100).value_or(0);
  if (weight == 0 || TypeOf(scaling).Or<std::string>("default") == "default") return 1;
  const double gain = YarnGain(RequiredFactor(scaling["factor"]), weight);
  return gain * gain;
}

}  // namespace weft::families
