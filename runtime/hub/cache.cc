#include "runtime/hub/cache.h"

#include <cerrno>
#include <fstream>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"
#include "runtime/base/files.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"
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

absl::Status ReplaceText(const fs::path& path, const fs::path& scratch, const std::string& text) {
  return Replace(path, scratch, [&](const fs::path& temporary, std::error_code& error) {
    if (!(std::ofstream(temporary) << text << std::flush)) error = {errno, std::generic_category()};
  });
}

// A link that dangles is included, with a size of -1: it shows that the model has such a file.
std::map<std::string, int64_t> SizesIn(const fs::path& snapshot) {
  std::map<std::string, int64_t> sizes;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().lexically_relative(snapshot);
    if (IsModelPath(name)) sizes[name] = FileSize(entry->path());
  }
  return sizes;
}

}  // namespace

Cache::Cache(const fs::path& root, const std::string& model)
    : model_(model),
      folder_(root / ("models--" + absl::StrReplaceAll(model, {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {}

fs::path Cache::Snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

fs::path Cache::Blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash; }

fs::path Cache::Lock(const RemoteFile& file) const { return locks_ / (file.hash + ".lock"); }

std::optional<Cache::Sizes> Cache::ReadListing(const std::string& commit) const {
  for (const char* ending : {".weft.json", ".json"}) {
    const absl::StatusOr<JsonField> tree = JsonField::Load(folder_ / "trees" / (commit + ending));
    if (!tree.ok() || (*tree)["format_version"].Or(0) != 1) continue;
    Sizes sizes;
    for (const JsonField& file : (*tree)["files"].members()) {
      if (IsModelPath(file.name())) sizes.emplace(file.name(), file["size"].Required<int64_t>());
    }
    if (tree->status().ok()) return sizes;
  }
  return std::nullopt;
}

absl::Status Cache::SaveListing(const std::string& commit,
                                const Repository::Listing& listing) const {
  if (ReadListing(commit)) return absl::OkStatus();
  nlohmann::json tree = {{"format_version", 1}};
  for (const auto& [name, file] : listing) tree["files"][name]["size"] = file.size;
  return ReplaceText(folder_ / "trees" / (commit + ".weft.json"), folder_, tree.dump());
}

absl::StatusOr<std::string> Cache::FindCommit(const std::string& revision) const {
  std::string commit =
      IsCommit(revision) ? revision : ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  if (std::error_code error; !IsCommit(commit) || !fs::is_directory(Snapshot(commit), error)) {
    return absl::NotFoundError("it was never downloaded");
  }
  return commit;
}

FileNames Cache::FilesOf(const std::string& commit) const {
  FileNames names;
  for (const auto& [name, size] : SizesIn(Snapshot(commit))) {
    if (size >= 0) names.insert(name);
  }
  return names;
}

absl::Status Cache::CheckIsWhole(const std::string& commit) const {
  const fs::path snapshot = Snapshot(commit);
  // Without a listing, only the snapshot itself can tell which files the model has.
  const std::optional<Sizes> listing = ReadListing(commit);
  const Sizes sizes = listing ? *listing : SizesIn(snapshot);
  FileNames names;
  for (const auto& [name, size] : sizes) names.insert(name);
  const auto require = [&](const std::string& name) {
    const int64_t size = FileSize(snapshot / name);
    if (size >= 0 && size == sizes.at(name)) return absl::OkStatus();
    return absl::NotFoundError(name + (size < 0 ? " is missing" : " has the wrong size"));
  };
  WEFT_ASSIGN_OR_RETURN(const FileNames settings, SettingsFiles(model_, names));
  for (const std::string& name : settings) WEFT_RETURN_IF_ERROR(require(name));
  WEFT_ASSIGN_OR_RETURN(const FileNames weights, WeightFiles(model_, names, snapshot, require));
  for (const std::string& name : weights) WEFT_RETURN_IF_ERROR(require(name));
  return absl::OkStatus();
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
    fs::create_symlink(Blob(file).lexically_relative(link.parent_path()), path, error);
  });
}

absl::Status Cache::SetRevision(const std::string& revision, const std::string& commit) const {
  const fs::path ref = folder_ / "refs" / revision;
  if (revision == commit || ReadFile(ref).value_or("") == commit) return absl::OkStatus();
  return ReplaceText(ref, folder_, commit);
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
