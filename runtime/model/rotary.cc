#include "runtime/model/rotary.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/parallel.h"

namespace weft {

// The roundings are those of transformers: far positions multiply a last bit into a visible angle.
std::vector<float> RotaryFrequencies(double base, std::span<const float> stretches) {
  std::vector<float> frequencies(stretches.size());
  for (size_t pair = 0; pair < stretches.size(); ++pair) {
    const float exponent = static_cast<float>(pair) / static_cast<float>(stretches.size());
    frequencies[pair] =
        1 / (stretches[pair] * static_cast<float>(std::pow(base, double{exponent})));
  }
  return frequencies;
}

RotarySpec PlainRotary(RotaryStyle style, double base, int channels) {
  return {.style = style,
          .frequencies = RotaryFrequencies(base, std::vector<float>(channels / 2, 1)),
          .description = absl::StrFormat("%d channels, base %.10g", channels, base)};
}

std::string ExactText(const RotarySpec& rotary, int context) {
  std::string text = absl::StrFormat("%d %a", rotary.style, rotary.amplitude);
  for (const float frequency : rotary.FrequenciesFor(context)) {
    absl::StrAppendFormat(&text, " %a", frequency);
  }
  if (rotary.query_growth != 0) {
    absl::StrAppendFormat(&text, ", %a by %d", rotary.query_growth, rotary.original_context);
  }
  return text;
}

absl::StatusOr<RotaryTable> TabulateRotary(const RotarySpec& rotary, int positions, int threads) {
  const std::vector<float>& frequencies = rotary.FrequenciesFor(positions);
  const size_t pairs = frequencies.size();
  RotaryTable table{.style = rotary.style, .pairs = static_cast<int>(pairs)};
  table.cos.resize(positions * pairs);
  table.sin.resize(positions * pairs);
  WEFT_RETURN_IF_ERROR(ForEachPiece(threads, positions, 1024, [&](size_t first, size_t count) {
    for (size_t position = first; position < first + count; ++position) {
      for (size_t pair = 0; pair < pairs; ++pair) {
        // The angle is rounded to a float, as it was in training.
        const double angle = static_cast<float>(position) * frequencies[pair];
        table.cos[position * pairs + pair] = static_cast<float>(std::cos(angle)) * rotary.amplitude;
        table.sin[position * pairs + pair] = static_cast<float>(std::sin(angle)) * rotary.amplitude;
      }
    }
    return absl::OkStatus();
  }));
  for (int position = 0; rotary.query_growth != 0 && position < positions; ++position) {
    const int spans = position / rotary.original_context;
    table.query_gains.push_back(static_cast<float>(1 + rotary.query_growth * std::log1p(spans)));
  }
  return table;
}

}  // namespace weft
