// From an adapter's modules to terms for a model's matrices, each of which may join several.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/model/inventory.h"

namespace weft {

struct PeftAdapter;

// One matrix of a projection.
struct AdapterSite {
  std::vector<LinearSpec> parts;
};

struct ReadAdapter {
  AdapterWeights weights;
  uint64_t digest = 0;  // Covers every value and scale.
};

// Refuses a module that the model lacks, cannot adapt, or has in another shape. It reads no weight.
absl::Status CheckAdapterFits(const PeftAdapter& adapter, const Inventory& inventory);

// Requires that the adapter fits.
absl::StatusOr<ReadAdapter> ReadAdapterWeights(const PeftAdapter& adapter,
                                               std::span<const AdapterSite> sites);

}  // namespace weft
