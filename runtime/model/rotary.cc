#include "runtime/model/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/parallel.h"

namespace weft {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kUsualBase = 10000;
constexpr double kLeast = 1e-6;
constexpr double kMost = 1e12;

double Required(const Settings& scaling, const std::string& key) {
  if (!scaling.Has(key)) scaling.Refuse(key, "this rotary scaling requires it");
  return scaling.Number(key, kLeast, kMost).value_or(1);
}

// transformers takes a zero in these for "not given".
std::optional<double> Nonzero(const Settings& scaling, const std::string& key) {
  const std::optional<double> value = scaling.Number(key, 0, kMost);
  return value == 0 ? std::nullopt : value;
}

// Slows `share` of a frequency, from 0 to 1, by `factor`.
float Slowed(float frequency, double share, double factor) {
  return static_cast<float>(std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

// Pairs that turned often within the original context keep their speed, those that turned seldom
// are slowed in full, and those between in proportion.
void ScaleAsLlama3(const Settings& scaling, double factor, int original, RotaryConfig& rotary) {
  const double seldom = Required(scaling, "low_freq_factor");
  const double often = Required(scaling, "high_freq_factor");
  if (often < seldom) scaling.Refuse("high_freq_factor", "it must be at least low_freq_factor");
  for (float& frequency : rotary.frequencies) {
    const double turns = original * double{frequency} / kTurn;
    frequency = Slowed(frequency, (often - turns) / std::max(often - seldom, kLeast), factor);
  }
}

// The same idea, but linear in the pair's number, and attention is sharpened to make up for it.
void ScaleAsYarn(const Settings& scaling, double base, double factor, int original,
                 RotaryConfig& rotary) {
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original / (turns * kTurn)) / std::log(base);
  };
  double first = pair_that_turns(Nonzero(scaling, "beta_fast").value_or(32));
  double last = pair_that_turns(Nonzero(scaling, "beta_slow").value_or(1));
  if (scaling.Flag("truncate").value_or(true)) {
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
  rotary.amplitude = scaling.Number("attention_factor", kLeast, 100)
                         .value_or(above && below ? gain(*above) / gain(*below) : gain(1));
}

void RefuseUnusualRotation(const Settings& settings, const Settings& scaling) {
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (scaling.Has(layer_type)) {
      scaling.Refuse(layer_type, "Weft implements one rotary embedding for all layers");
    }
  }
  for (const Settings* source : {&settings, &scaling}) {
    if (source->Number("partial_rotary_factor", 0, 1).value_or(1) != 1) {
      source->Refuse("partial_rotary_factor", "Weft rotates whole heads in this family");
    }
    for (const char* key : {"llama_4_scaling_beta", "mrope_section"}) {
      if (source->Has(key)) source->Refuse(key, "Weft does not implement it");
    }
    if (source->Flag("rope_interleaved").value_or(false)) {
      source->Refuse("rope_interleaved", "Weft rotates the halves of a head in this family");
    }
  }
}

}  // namespace

// The roundings are those of transformers: far positions multiply a last bit into a visible angle.
std::vector<float> RotaryFrequencies(double base, int channels) {
  std::vector<float> frequencies;
  for (int pair = 0; pair < channels / 2; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(channels);
    frequencies.push_back(1 / static_cast<float>(std::pow(base, double{exponent})));
  }
  return frequencies;
}

void ReadLlamaRotary(const Settings& settings, ModelConfig& config) {
  Settings scaling = settings.Object("rope_scaling");
  const Settings parameters = settings.Object("rope_parameters");
  if (scaling.empty()) scaling = parameters;
  // transformers would drop this base along with rope_parameters, which nobody means.
  if (!scaling.Has("rope_theta") && !settings.Has("rope_theta") &&
      parameters.Number("rope_theta", 2, kMost).value_or(kUsualBase) != kUsualBase) {
    settings.Refuse(
        "rope_scaling",
        "it would replace rope_parameters, which alone gives rope_theta; move its keys there");
  }
  RefuseUnusualRotation(settings, scaling);
  const double base = (scaling.Has("rope_theta") ? scaling : settings)
                          .Number("rope_theta", 2, kMost)
                          .value_or(kUsualBase);
  RotaryConfig& rotary = config.rotary;
  rotary.frequencies = RotaryFrequencies(base, config.attention.head_size);

  const char* type_key = scaling.Has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.Text(type_key).value_or("default");
  if (type == "default") return;
  if (type == "dynamic") {
    // It changes nothing up to the trained length. Past it, the answer would depend on chunking.
    rotary.scaling = "dynamic, up to the trained length";
    return;
  }
  if (type != "linear" && type != "llama3" && type != "yarn") {
    scaling.Refuse(type_key,
                   "Weft implements the rotary scalings linear, dynamic, llama3 and yarn");
    return;
  }
  const char* original_key = "original_max_position_embeddings";
  const std::optional<int> given =
      (settings.Has(original_key) ? settings : scaling).Integer(original_key, 1, kLongestContext);
  const int original = given.value_or(config.context);
  const double factor = type == "yarn" && scaling.IsNull("factor")
                            ? static_cast<double>(config.context) / original
                            : Required(scaling, "factor");
  rotary.scaling = absl::StrCat(type, ", factor ", factor);
  if (type == "linear") {
    for (float& frequency : rotary.frequencies) frequency = Slowed(frequency, 1, factor);
    config.context = std::clamp<double>(original * factor, config.context, kLongestContext);
  } else if (type == "llama3") {
    ScaleAsLlama3(scaling, factor, original, rotary);
  } else {
    ScaleAsYarn(scaling, base, factor, original, rotary);
    // Qwen's users add YaRN to config.json and leave max_position_embeddings as it was.
    if (given)
      config.context = std::clamp<double>(*given * factor, config.context, kLongestContext);
  }
}

absl::StatusOr<RotaryTable> TabulateRotary(const RotaryConfig& rotary, int positions, int threads) {
  const size_t pairs = rotary.frequencies.size();
  RotaryTable table{.style = rotary.style, .pairs = static_cast<int>(pairs)};
  table.cos.resize(positions * pairs);
  table.sin.resize(positions * pairs);
  WEFT_RETURN_IF_ERROR(ForEachPiece(threads, positions, 1024, [&](size_t first, size_t count) {
    for (size_t position = first; position < first + count; ++position) {
      for (size_t pair = 0; pair < pairs; ++pair) {
        // The angle is rounded to a float, as it was in training.
        const double angle = static_cast<float>(position) * rotary.frequencies[pair];
        table.cos[position * pairs + pair] = static_cast<float>(std::cos(angle)) * rotary.amplitude;
        table.sin[position * pairs + pair] = static_cast<float>(std::sin(angle)) * rotary.amplitude;
      }
    }
    return absl::OkStatus();
  }));
  return table;
}

}  // namespace weft
