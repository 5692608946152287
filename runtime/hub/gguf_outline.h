// A stand-in for a model's GGUF files, by which it is judged or described before they are fetched.
// Each part has its true size, but is a hole apart from its header and the tensors that hold
// settings.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/hub/cache.h"
#include "runtime/hub/repository.h"

namespace weft::hub {

// The first part of the outline, which lasts as long as the pointer does. An architecture or a type
// that Weft cannot run is refused.
absl::StatusOr<std::shared_ptr<const std::filesystem::path>> FetchGgufOutline(
    Repository& repository, const std::string& commit, const std::vector<RemoteFile>& parts,
    const Cache& cache);

}  // namespace weft::hub
