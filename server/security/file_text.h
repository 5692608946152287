#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/base/files.h"
#include "runtime/base/status.h"

namespace weft {

// A file as it was when read. With no path it stands for a flag that was not given.
struct FileText {
  std::string path;
  std::string text;

  bool given() const { return !path.empty(); }
  bool operator==(const FileText&) const = default;
};

inline absl::StatusOr<std::vector<FileText>> ReadFiles(const std::vector<std::string>& paths) {
  std::vector<FileText> files;
  for (const std::string& path : paths) {
    FileText& file = files.emplace_back(FileText{.path = path});
    if (!file.given()) continue;
    WEFT_ASSIGN_OR_RETURN(file.text, ReadFile(path));
  }
  return files;
}

}  // namespace weft
