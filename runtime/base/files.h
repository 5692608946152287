#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace weft {

// Errors start with the path. A missing file is NOT_FOUND, and a lack of descriptors or memory is
// RESOURCE_EXHAUSTED.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

}  // namespace weft
