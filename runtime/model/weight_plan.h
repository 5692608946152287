// How a checkpoint's weights are to be held on a device, decided before any of them is read.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/traits.h"
#include "runtime/model/layout.h"
#include "runtime/model/weight_options.h"

namespace weft {

struct WeightPlan {
  // What float layers are quantized to at load, if anything. An untied embedding never is.
  std::optional<int> body_bits;
  std::optional<int> head_bits;
  size_t estimated_bytes = 0;
  size_t peak_bytes = 0;    // While loading; at least the estimate.
  size_t stored_bytes = 0;  // The least that the files can take.
  std::string description;

  // A lookup table can be half of a model, so it follows the body, but never below 8 bits.
  std::optional<int> BitsOfLookup(const StoredLinear& table) const;
  // Such as "3.85 GB (4.77 GB while loading)".
  std::string DescribeSize() const;
};

absl::StatusOr<WeightPlan> PlanWeights(const ModelLayout& layout, const WeightOptions& options,
                                       const Traits& traits);

// How the checkpoint has the body, such as "GPTQ 4-bit, groups of 128".
std::string DescribeStoredBody(const ModelLayout& layout);

// Such as "4.61 GB".
std::string DescribeBytes(size_t bytes);

}  // namespace weft
