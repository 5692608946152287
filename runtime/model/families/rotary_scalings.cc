#include "runtime/model/families/rotary_scalings.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace weft::families {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLeast = 1e-6;
constexpr double kMost = 1e12;

// transformers takes a zero in these for "not given".
std::optional<double> Nonzero(const JsonField& scaling, const std::string& key) {
  const std::optional<double> value = scaling[key].Number(0, kMost);
  return value == 0 ? std::nullopt : value;
}

// Slows `share` of a frequency, from 0 to 1, by `factor`.
float Slowed(float frequency, double share, double factor) {
  return static_cast<float>(std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

std::optional<double> GivenAmplitude(const JsonField& scaling) {
  return scaling["attention_factor"].Number(kLeast, 100);
}

std::vector<float> Stretched(const JsonField& factors, double base, size_t pairs) {
  std::vector<float> stretches(pairs, 1);
  if (factors.size() != pairs) {
    factors.RefuseValue(absl::StrCat("it must have a number for each of the ", pairs, " pairs"));
    return stretches;
  }
  for (size_t pair = 0; pair < pairs; ++pair) stretches[pair] = RequiredFactor(factors.item(pair));
  return RotaryFrequencies(base, stretches);
}

}  // namespace

double RequiredFactor(const JsonField& value) {
  if (!value.is_set()) value.RefuseValue("this rotary scaling requires it");
  return value.Number(kLeast, kMost).value_or(1);
}

double YarnGain(double factor, double weight) {
  return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
}

void ScaleLinearly(double factor, RotarySpec& rotary) {
  for (float& frequency : rotary.frequencies) frequency = Slowed(frequency, 1, factor);
}

// A GGUF file has what Llama 3's rule comes to, in place of the rule.
void ScaleByDivisors(const JsonField& divisors, double base, RotarySpec& rotary) {
  rotary.frequencies = Stretched(divisors, base, rotary.frequencies.size());
  rotary.description += ", with a divisor for each pair";
}

// Pairs that turned often within the original context keep their speed, those that turned seldom
// are slowed in full, and those between in proportion.
void ScaleAsLlama3(const JsonField& scaling, double factor, RotarySpec& rotary) {
  const double seldom = RequiredFactor(scaling["low_freq_factor"]);
  const double often = RequiredFactor(scaling["high_freq_factor"]);
  if (often < seldom) {
    scaling["high_freq_factor"].RefuseValue("it must be at least low_freq_factor");
  }
  for (float& frequency : rotary.frequencies) {
    const double turns = rotary.original_context * double{frequency} / kTurn;
    frequency = Slowed(frequency, (often - turns) / std::max(often - seldom, kLeast), factor);
  }
}

// The same idea, but linear in the pair's number, and attention is sharpened to make up for it.
void ScaleAsYarn(const JsonField& scaling, double base, double factor, RotarySpec& rotary) {
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(rotary.original_context / (turns * kTurn)) / std::log(base);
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

  const auto gain = [&](double weight) { return YarnGain(factor, weight); };
  const std::optional<double> above = Nonzero(scaling, "mscale");
  const std::optional<double> below = Nonzero(scaling, "mscale_all_dim");
  rotary.amplitude =
      GivenAmplitude(scaling).value_or(above && below ? gain(*above) / gain(*below) : gain(1));
}

// Each pair has a factor for short contexts and one for long ones. Attention is sharpened in both.
void ScaleAsLongRope(const JsonField& scaling, double base, double factor, RotarySpec& rotary) {
  const size_t pairs = rotary.frequencies.size();
  rotary.frequencies = Stretched(scaling["short_factor"], base, pairs);
  rotary.long_frequencies = Stretched(scaling["long_factor"], base, pairs);
  const double growth =
      std::log(std::max(factor, 1.0)) / std::log(std::max(rotary.original_context, 2));
  rotary.amplitude = GivenAmplitude(scaling).value_or(std::sqrt(1 + growth));
  absl::StrAppend(&rotary.description, ", with its long factors if the context limit is over ",
                  rotary.original_context);
}

}  // namespace weft::families
