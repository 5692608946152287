#include "runtime/model/families/rotary_settings.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/model/families/settings.h"

namespace weft::families {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLeast = 1e-6;
constexpr double kMost = 1e12;

double Required(const JsonField& scaling, const std::string& key) {
  if (!scaling[key].is_set()) scaling[key].RefuseValue("this rotary scaling requires it");
  return scaling[key].Number(kLeast, kMost).value_or(1);
}

// transformers takes a zero in these for "not given".
std::optional<double> Nonzero(const JsonField& scaling, const std::string& key) {
  const std::optional<double> value = scaling[key].Number(0, kMost);
  return value == 0 ? std::nullopt : value;
}

// Slows `share` of a frequency, from 0 to 1, by `factor`.
float Slowed(float frequency, double share, double factor) {
  return static_cast<float>(std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

// Pairs that turned often within the original context keep their speed, those that turned seldom
// are slowed in full, and those between in proportion.
void ScaleAsLlama3(const JsonField& scaling, double factor, int original, RotarySpec& rotary) {
  const double seldom = Required(scaling, "low_freq_factor");
  const double often = Required(scaling, "high_freq_factor");
  if (often < seldom) {
    scaling["high_freq_factor"].RefuseValue("it must be at least low_freq_factor");
  }
  for (float& frequency : rotary.frequencies) {
    const double turns = original * double{frequency} / kTurn;
    frequency = Slowed(frequency, (often - turns) / std::max(often - seldom, kLeast), factor);
  }
}

// The same idea, but linear in the pair's number, and attention is sharpened to make up for it.
void ScaleAsYarn(const JsonField& scaling, double base, double factor, int original,
                 RotarySpec& rotary) {
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original / (turns * kTurn)) / std::log(base);
  };
  double first = pair_that_turns(Nonzero(scaling, "beta_fast").value_or(32));
  double last = pair_that_turns(Nonzero(scaling, "beta_slow").value_or(1));
  if (scaling["truncate"].Or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  if (last == first) last += 0.001;
  for (int pair = 0; float& frequency : rotary.frequencies) {
    frequency = Slowed(frequency, (pair++ - first) / (last - first), factor);
  }

  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const std::optional<double> above = Nonzero(scaling, "mscale");
  const std::optional<double> below = Nonzero(scaling, "mscale_all_dim");
  rotary.amplitude = scaling["attention_factor"]
                         .Number(kLeast, 100)
                         .value_or(above && below ? gain(*above) / gain(*below) : gain(1));
}

void RefuseUnusualRotation(const JsonField& config, const JsonField& scaling) {
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (scaling[layer_type].is_set()) {
      scaling[layer_type].RefuseValue("Weft implements one rotary embedding for all layers");
    }
  }
  for (const JsonField& source : {config, scaling}) {
    if (source["partial_rotary_factor"].Number(0, 1).value_or(1) != 1) {
      source["partial_rotary_factor"].RefuseValue("Weft rotates whole heads in this family");
    }
    for (const char* key : {"llama_4_scaling_beta", "mrope_section"}) {
      if (source[key].is_set()) source[key].RefuseValue("Weft does not implement it");
    }
    if (source["rope_interleaved"].Or(false)) {
      source["rope_interleaved"].RefuseValue("Weft rotates the halves of a head in this family");
    }
  }
}

}  // namespace

RotarySpec ReadRotary(const JsonField& config, int head_size, double usual_base, int& context) {
  JsonField scaling = config["rope_scaling"];
  const JsonField parameters = config["rope_parameters"];
  if (scaling.is_empty()) scaling = parameters;
  // transformers would drop this base along with rope_parameters, which nobody means.
  if (!scaling["rope_theta"].is_set() && !config["rope_theta"].is_set() &&
      parameters["rope_theta"].Number(2, kMost).value_or(usual_base) != usual_base) {
    config["rope_scaling"].RefuseValue(
        "it would replace rope_parameters, which alone gives rope_theta; move its keys there");
  }
  RefuseUnusualRotation(config, scaling);
  const double base =
      (scaling["rope_theta"].is_set() ? scaling : config)["rope_theta"].Number(2, kMost).value_or(
          usual_base);
  RotarySpec rotary = PlainRotary(RotaryStyle::kHalves, base, head_size);

  const char* type_key = scaling["rope_type"].is_set() ? "rope_type" : "type";
  const std::string type = scaling[type_key].Or<std::string>("default");
  if (type == "default") return rotary;
  if (type == "dynamic") {
    // It changes nothing up to the trained length. Past it, the answer would depend on chunking.
    rotary.description += ", dynamic scaling up to the trained length";
    return rotary;
  }
  if (type != "linear" && type != "llama3" && type != "yarn") {
    scaling[type_key].RefuseValue(
        "Weft implements the rotary scalings linear, dynamic, llama3 and yarn");
    return rotary;
  }
  const char* original_key = "original_max_position_embeddings";
  const std::optional<int> given =
      (config[original_key].is_set() ? config : scaling)[original_key].Integer(1, kLongestContext);
  const int original = given.value_or(context);
  const double factor = type == "yarn" && scaling["factor"].is_null()
                            ? static_cast<double>(context) / original
                            : Required(scaling, "factor");
  absl::StrAppend(&rotary.description, ", ", type, " scaling by ", factor);
  if (type == "linear") {
    for (float& frequency : rotary.frequencies) frequency = Slowed(frequency, 1, factor);
    context = std::clamp<double>(original * factor, context, kLongestContext);
  } else if (type == "llama3") {
    ScaleAsLlama3(scaling, factor, original, rotary);
  } else {
    ScaleAsYarn(scaling, base, factor, original, rotary);
    // Qwen's users add YaRN to config.json and leave max_position_embeddings as it was.
    if (given) context = std::clamp<double>(*given * factor, context, kLongestContext);
  }
  return rotary;
}

}  // namespace weft::families
