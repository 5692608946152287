#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace weft {

// Errors start with the path. A missing file is NOT_FOUND.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Accepts a byte-order mark. Errors start with `source`.
absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text, std::string_view source);

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path);

// Gives an empty object if there is no such file.
absl::StatusOr<nlohmann::json> ReadOptionalJsonObject(const std::filesystem::path& path);

}  // namespace weft
