// Rotary position embedding: its frequencies, and the table that the back ends make of them.
#pragma once

#include <span>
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

  int original_context = 0;  // What the model was first trained for.
  // If not empty, they replace `frequencies` at every position once the context limit is longer.
  std::vector<float> long_frequencies;
  // A query is multiplied by 1 + query_growth * ln(1 + floor(position / original_context)).
  float query_growth = 0;

  const std::vector<float>& FrequenciesFor(int context) const {
    return long_frequencies.empty() || context <= original_context ? frequencies : long_frequencies;
  }

  bool operator==(const RotarySpec&) const = default;
};

// Of n pairs, pair i has the frequency base^(-i / n) / stretches[i].
std::vector<float> RotaryFrequencies(double base, std::span<const float> stretches);

// Pair i of a head's first `channels` has the frequency base^(-2i / channels).
RotarySpec PlainRotary(RotaryStyle style, double base, int channels);

// Leaves every channel as it is.
inline RotarySpec NoRotary() { return {.description = "none"}; }

// All that decides the table for that context limit, exactly, for a digest.
std::string ExactText(const RotarySpec& rotary, int context);

// `positions` is the context limit.
absl::StatusOr<RotaryTable> TabulateRotary(const RotarySpec& rotary, int positions, int threads);

}  // namespace weft
