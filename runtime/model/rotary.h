// Rotary position embedding: its frequencies, and the table that the back ends make of them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/weights.h"

namespace weft {

struct RotarySpec {
  RotaryStyle style = RotaryStyle::kHalves;
  std::vector<float> frequencies;  // Radians a position, for each pair of channels that turns.
  float amplitude = 1;             // Multiplies cos and sin.
  std::string description;         // The rule behind those, for people.

  bool operator==(const RotarySpec&) const = default;
};

// Pair i of a head's first `channels` has the frequency base^(-2i / channels).
RotarySpec PlainRotary(RotaryStyle style, double base, int channels);

// Leaves every channel as it is.
inline RotarySpec NoRotary() { return {.description = "none"}; }

absl::StatusOr<RotaryTable> TabulateRotary(const RotarySpec& rotary, int positions, int threads);

}  // namespace weft
