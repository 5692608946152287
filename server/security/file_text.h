#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// A flag that names a file. The path is empty if the flag was not given.
struct FileFlag {
  std::string_view name;  // A literal: "--tls-key".
  std::string path;
};

// A file as it was when read, less any byte-order mark.
struct FileText {
  std::string path;
  std::string text;

  bool given() const { return !path.empty(); }
  bool operator==(const FileText&) const = default;
};

// An error names the flag and never the path, which may be a secret given in its file's place.
absl::StatusOr<std::vector<FileText>> ReadFiles(const std::vector<FileFlag>& flags);

}  // namespace weft
