// Rotary position embedding: from settings to frequencies, and from those to a table.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/checkpoint/settings.h"
#include "runtime/model/config.h"

namespace weft {

// A float holds every position up to here exactly.
inline constexpr int kLongestContext = 1 << 24;

// base^(-2i / channels) for each pair i.
std::vector<float> RotaryFrequencies(double base, int channels);

// Reads the spellings of transformers 4 and 5 into config.rotary. Needs config's head size and
// context, and lengthens the latter if the scaling is there to do that.
void ReadLlamaRotary(const Settings& settings, ModelConfig& config);

absl::StatusOr<RotaryTable> TabulateRotary(const RotaryConfig& rotary, int positions, int threads);

}  // namespace weft
