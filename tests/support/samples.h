#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>

namespace weft {

// A folder of tokenizers, templates and settings that others published. They keep their owners'
// licences and are no part of the project, so a test that reads them skips without it.
inline std::optional<std::filesystem::path> Samples() {
  const char* folder = std::getenv("WEFT_TEST_SAMPLES");
  if (folder == nullptr || *folder == '\0') return std::nullopt;
  return folder;
}

}  // namespace weft
