#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/model/inventory.h"
#include "runtime/model/weight_options.h"

namespace weft {

// A model's architecture, its quantization and the memory that it needs, in reading order. Makes do
// with the settings if the weights have not been downloaded.
absl::StatusOr<std::vector<ModelFact>> Inspect(const std::filesystem::path& path,
                                               const WeightOptions& options);

}  // namespace weft
