#include "runtime/hub/gguf_outline.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <span>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/gguf/architectures.h"
#include "runtime/checkpoint/gguf/header.h"

namespace weft::hub {
namespace {

// The rotary embedding's factors are tensors. Real ones have under 1 KiB.
constexpr std::string_view kSettingsPrefix = "rope_";
constexpr uint64_t kMostSettingsBytes = 1 << 16;

absl::Status ReadRange(Repository& repository, const std::string& commit, const RemoteFile& file,
                       int64_t first, std::span<std::byte> to) {
  const int64_t end = first + std::ssize(to);
  bool has_all = false;
  const absl::Status status =
      repository.Read(commit, file, first, [&](int64_t position, std::string_view bytes) {
        const int64_t from = std::max(position, first);
        const int64_t until = std::min(position + std::ssize(bytes), end);
        if (from < until) std::memcpy(&to[from - first], &bytes[from - position], until - from);
        has_all = until == end;
        return has_all ? absl::AbortedError("the rest is not needed") : absl::OkStatus();
      });
  if (has_all) return absl::OkStatus();
  return status.ok() ? DamagedFile(file.name, "it is shorter than the hub says") : status;
}

absl::StatusOr<gguf::Header> OutlinePart(Repository& repository, const std::string& commit,
                                         const RemoteFile& file,
                                         const std::filesystem::path& path) {
  std::ofstream outline(path, std::ios::binary);
  const auto copy = [&](uint64_t start, std::span<std::byte> bytes) {
    const auto first = static_cast<int64_t>(start);
    WEFT_RETURN_IF_ERROR(ReadRange(repository, commit, file, first, bytes));
    outline.seekp(first).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    return outline.flush() ? absl::OkStatus() : CacheError(path, {errno, std::generic_category()});
  };
  WEFT_ASSIGN_OR_RETURN(
      gguf::Header header,
      gguf::ReadHeader(copy, file.size, absl::StrCat(repository.name(), ": ", file.name)));
  for (const StoredTensor& tensor : header.tensors) {
    if (!tensor.name.starts_with(kSettingsPrefix) || tensor.bytes > kMostSettingsBytes) continue;
    std::vector<std::byte> bytes(tensor.bytes);
    WEFT_RETURN_IF_ERROR(copy(header.data_start + tensor.offset, bytes));
  }
  std::error_code error;
  std::filesystem::resize_file(path, file.size, error);
  if (error) return CacheError(path, error);
  return header;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const std::filesystem::path>> FetchGgufOutline(
    Repository& repository, const std::string& commit, const std::vector<RemoteFile>& parts,
    const Cache& cache) {
  // Beside the locks, where huggingface_hub does not look for models.
  WEFT_RETURN_IF_ERROR(cache.Reserve(0));
  std::string folder = cache.Lock(parts[0]).replace_filename("outline-XXXXXX");
  if (mkdtemp(folder.data()) == nullptr) {
    return CacheError(folder, {errno, std::generic_category()});
  }
  const auto path_of = [&](const RemoteFile& part) {
    return folder / std::filesystem::path(part.name).filename();
  };
  const auto remove = [folder](const std::filesystem::path* first) {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
    delete first;
  };
  std::shared_ptr<const std::filesystem::path> first(new auto(path_of(parts[0])), remove);
  for (const RemoteFile& part : parts) {
    WEFT_ASSIGN_OR_RETURN(const gguf::Header header,
                          OutlinePart(repository, commit, part, path_of(part)));
    if (&part == parts.data())
      WEFT_RETURN_IF_ERROR(gguf::ReadArchitecture(header.metadata).status());
  }
  return first;
}

}  // namespace weft::hub
