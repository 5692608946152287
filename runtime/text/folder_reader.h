#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/base/json.h"

namespace weft {

// Reads each file of a checkpoint at most once, so that digest() is of the very bytes that were
// used, even if the folder changes meanwhile.
class FolderReader {
 public:
  explicit FolderReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const std::filesystem::path& folder() const { return folder_; }
  std::string PathOf(const std::string& name) const { return (folder_ / name).string(); }

  // A link that dangles counts, so that reading it reports the fault.
  bool Has(const std::string& name) const;

  // The bytes last as long as the reader. Errors start with the path.
  absl::StatusOr<std::string_view> Read(const std::string& name);
  absl::StatusOr<JsonField> ReadJson(const std::string& name);
  // Gives an empty object if there is no such file.
  absl::StatusOr<JsonField> ReadJsonIfPresent(const std::string& name);

  // Of the names and contents of all the files read so far, and of `seed`.
  uint64_t digest(uint64_t seed) const;

 private:
  std::filesystem::path folder_;
  std::map<std::string, std::string> contents_;
};

}  // namespace weft
