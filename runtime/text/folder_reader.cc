#include "runtime/text/folder_reader.h"

#include <xxhash.h>

#include <system_error>

#include "runtime/base/files.h"
#include "runtime/base/status.h"

namespace weft {

bool FolderReader::Has(const std::string& name) const {
  std::error_code no_such_file;
  return std::filesystem::exists(std::filesystem::symlink_status(folder_ / name, no_such_file));
}

absl::StatusOr<std::string_view> FolderReader::Read(const std::string& name) {
  if (const auto known = contents_.find(name); known != contents_.end()) return known->second;
  absl::StatusOr<std::string> bytes = ReadFile(folder_ / name);
  if (absl::IsNotFound(bytes.status()) && Has(name)) {
    return absl::FailedPreconditionError(PathOf(name) + " is a link to a file that does not exist");
  }
  WEFT_RETURN_IF_ERROR(bytes.status());
  if (bytes->starts_with("version https://git-lfs")) {
    return absl::InvalidArgumentError(
        PathOf(name) + ": a Git LFS pointer, not the file itself; run `git lfs pull` there");
  }
  return contents_[name] = *std::move(bytes);
}

absl::StatusOr<JsonField> FolderReader::ReadJson(const std::string& name) {
  WEFT_ASSIGN_OR_RETURN(const std::string_view text, Read(name));
  return JsonField::ParseFile(text, PathOf(name));
}

absl::StatusOr<JsonField> FolderReader::ReadJsonIfPresent(const std::string& name) {
  return Has(name) ? ReadJson(name) : JsonField::ParseFile("{}", PathOf(name));
}

uint64_t FolderReader::digest(uint64_t seed) const {
  for (const auto& [name, bytes] : contents_) {
    seed = XXH3_64bits_withSeed(name.data(), name.size(), seed);
    seed = XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
  }
  return seed;
}

}  // namespace weft
