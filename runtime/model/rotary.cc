#include "runtime/model/rotary.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/parallel.h"

namespace weft {

// The roundings are those of transformers: far positions multiply a last bit into a visible angle.
RotarySpec PlainRotary(RotaryStyle style, double base, int channels) {
  RotarySpec rotary{.style = style,
                    .description = absl::StrFormat("%d channels, base %.10g", channels, base)};
  for (int pair = 0; pair < channels / 2; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(channels);
    rotary.frequencies.push_back(1 / static_cast<float>(std::pow(base, double{exponent})));
  }
  return rotary;
}

absl::StatusOr<RotaryTable> TabulateRotary(const RotarySpec& rotary, int positions, int threads) {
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
