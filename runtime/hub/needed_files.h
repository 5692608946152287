#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::hub {

// Gives the path at which one of a model's files can be read, fetching it if need be.
using FileLocator = std::function<absl::StatusOr<std::filesystem::path>(const std::string& name)>;

// Picks from `names` the files that serving takes, with config.json last. If they do not make a
// whole model the error is FAILED_PRECONDITION. Only a shard index is ever located.
absl::StatusOr<std::vector<std::string>> NeededFiles(const std::string& model,
                                                     const std::set<std::string>& names,
                                                     const FileLocator& locate);

}  // namespace weft::hub
