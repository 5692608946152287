#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft::batch {

// Without its line break.
struct Line {
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t number = 0;  // From 1.
};

// A regular file, of which only the line at hand is in memory. Errors start with its path.
class LineFile {
 public:
  // `flags` are those of open(2).
  static absl::StatusOr<std::unique_ptr<LineFile>> Open(const std::string& path, int flags);

  LineFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  LineFile(const LineFile&) = delete;
  LineFile& operator=(const LineFile&) = delete;
  ~LineFile();

  const std::string& path() const { return path_; }

  // Stops at the first error. A last line that has no line break is `is_cut`. A BOM is left out.
  absl::Status ForEachLine(const std::function<absl::Status(Line, bool is_cut)>& body) const;
  absl::StatusOr<std::string> Read(Line line) const;

  // Fails if another process has it locked.
  absl::Status Lock();
  absl::Status Truncate(int64_t bytes);
  // Adds all of `text` or, as on a full disk, none.
  absl::Status Append(std::string_view text);
  absl::Status Sync();
  // Puts a locked copy in this file's place, which lacks `lines` and their line breaks. They must
  // be in the file's order. Whenever the process ends, the path names one of the two, whole.
  absl::StatusOr<std::unique_ptr<LineFile>> ReplaceWithout(std::span<const Line> lines) const;

 private:
  absl::Status LastError() const;

  const std::string path_;
  const int descriptor_;
};

}  // namespace weft::batch
