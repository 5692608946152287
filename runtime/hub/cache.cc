#include "runtime/hub/cache.h"

#include <cerrno>
#include <fstream>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/base/files.h"
#include "runtime/hub/needed_files.h"

namespace weft::hub {
namespace {

namespace fs = std::filesystem;

// Has `create` make a file under a private name in `scratch`, and moves that over `path`.
absl::Status Replace(const fs::path& path, const fs::path& scratch,
                     const std::function<void(const fs::path&, std::error_code&)>& create) {
  const fs::path temporary = scratch / absl::StrCat(".weft-", std::random_device()());
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error) create(temporary, error);
  if (!error) fs::rename(temporary, path, error);
  if (!error) return absl::OkStatus();
  std::error_code ignored;
  fs::remove(temporary, ignored);
  return CacheError(path, error);
}

}  // namespace

Cache::Cache(const fs::path& root, const std::string& model)
    : folder_(root / ("models--" + absl::StrReplaceAll(model, {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {}

fs::path Cache::Snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

fs::path Cache::Blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash; }

fs::path Cache::Lock(const RemoteFile& file) const { return locks_ / (file.hash + ".lock"); }

std::optional<std::string> Cache::FindWholeCommit(const std::string& revision) const {
  std::string commit =
      IsCommit(revision) ? revision : ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  if (!IsCommit(commit)) return std::nullopt;

  const fs::path snapshot = Snapshot(commit);
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(snapshot, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (FileSize(entry->path()) >= 0) names.insert(entry->path().filename());
  }
  const auto locate = [&](const std::string& name) { return snapshot / name; };
  if (!NeededFiles(commit, names, locate).ok()) return std::nullopt;
  return commit;
}

std::optional<fs::path> Cache::Find(const std::string& commit, const RemoteFile& file) const {
  // A cache that was copied, or made without links, has the content in the snapshot itself.
  for (const fs::path& path : {Snapshot(commit) / file.name, Blob(file)}) {
    if (FileSize(path) == file.size) return path;
  }
  return std::nullopt;
}

absl::Status Cache::Reserve(int64_t bytes) const {
  std::error_code error;
  for (const fs::path& folder : {folder_ / "blobs", locks_}) {
    fs::create_directories(folder, error);
    if (error) return CacheError(folder, error);
  }
  const fs::space_info space = fs::space(folder_, error);
  // Some network file systems report no size at all.
  if (error || space.capacity == 0 || space.available >= bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      folder_.string(), ": the download takes ", bytes / 1'000'000, " MB and the disk has ",
      space.available / 1'000'000, " MB free; make room, or set HF_HOME to another disk"));
}

absl::Status Cache::Link(const std::string& commit, const RemoteFile& file) const {
  const fs::path link = Snapshot(commit) / file.name;
  if (FileSize(link) == file.size) return absl::OkStatus();
  return Replace(link, folder_, [&](const fs::path& path, std::error_code& error) {
    fs::create_symlink("../../blobs/" + file.hash, path, error);
  });
}

absl::Status Cache::SetRevision(const std::string& revision, const std::string& commit) const {
  const fs::path ref = folder_ / "refs" / revision;
  if (revision == commit || ReadFile(ref).value_or("") == commit) return absl::OkStatus();
  return Replace(ref, folder_, [&](const fs::path& path, std::error_code& error) {
    if (!(std::ofstream(path) << commit << std::flush)) error = {errno, std::generic_category()};
  });
}

absl::Status CacheError(const fs::path& path, std::error_code error) {
  return {error == std::errc::no_space_on_device ? absl::StatusCode::kResourceExhausted
                                                 : absl::StatusCode::kFailedPrecondition,
          absl::StrCat(path.string(), ": ", error.message(),
                       "; set HF_HOME to a folder that can hold the model")};
}

int64_t FileSize(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  return error ? -1 : static_cast<int64_t>(size);
}

}  // namespace weft::hub
