#include "runtime/hub/hub.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/hub/cache.h"
#include "runtime/hub/download.h"
#include "runtime/hub/needed_files.h"
#include "runtime/hub/repository.h"
#include "runtime/hub/waiting.h"

namespace weft {
namespace hub {
namespace {

namespace fs = std::filesystem;

struct HubName {
  std::string name;
  std::string revision;
};

// Whether `text` is words joined by slashes, and so stays inside any folder it is appended to.
bool IsWordPath(const std::string& text) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_.+/").find(c) != std::string_view::npos;
  };
  const std::string framed = "/" + text + "/";
  return std::ranges::all_of(text, allowed) && framed.find("//") == framed.npos &&
         framed.find("/.") == framed.npos;
}

absl::StatusOr<HubName> ParseHubName(const std::string& model) {
  const size_t at = model.find('@');
  HubName parsed{model.substr(0, at), at == model.npos ? "main" : model.substr(at + 1)};
  // The cache spells a slash as "--", so the hub allows that in no name.
  if (!IsWordPath(parsed.name) || std::ranges::count(parsed.name, '/') != 1 ||
      parsed.name.find("--") != model.npos) {
    return absl::NotFoundError(model + ": no such folder (a hub name is owner/name[@revision])");
  }
  if (!IsWordPath(parsed.revision)) {
    return absl::InvalidArgumentError(model + ": after @ must come a branch, a tag or a commit");
  }
  std::error_code error;
  if (at == model.npos && fs::is_directory(fs::path(model).parent_path(), error)) {
    return absl::NotFoundError(
        absl::StrCat(model, ": no such folder (for the hub's model, write ", model, "@main)"));
  }
  return parsed;
}

ResolvedModel LocalModel(const fs::path& folder) {
  std::error_code error;
  const fs::path full = (fs::absolute(folder, error) / "").lexically_normal();
  return {.folder = folder, .name = full.parent_path().filename()};
}

// Fills a snapshot and returns its commit.
absl::StatusOr<std::string> Pull(const HubName& model, const Cache& cache, int first_attempts,
                                 const HubOptions& options) {
  Repository repository(model.name, options);
  WEFT_ASSIGN_OR_RETURN(std::string commit, repository.FindCommit(model.revision, first_attempts));
  WEFT_ASSIGN_OR_RETURN(const Repository::Listing listing, repository.List(commit, first_attempts));
  FileNames names;
  for (const auto& [name, file] : listing) names.insert(name);
  const auto fetch = [&](const FileNames& wanted) -> absl::Status {
    std::vector<RemoteFile> files;
    for (const std::string& name : wanted) files.push_back(listing.at(name));
    WEFT_RETURN_IF_ERROR(DownloadBlobs(repository, commit, files, cache, options));
    for (const RemoteFile& file : files) WEFT_RETURN_IF_ERROR(cache.Link(commit, file));
    return absl::OkStatus();
  };

  WEFT_ASSIGN_OR_RETURN(const FileNames settings, SettingsFiles(model.name, names));
  // It only helps a later run without the hub, and the cache may be read-only.
  cache.SaveListing(commit, listing).IgnoreError();
  WEFT_RETURN_IF_ERROR(fetch(settings));
  const fs::path snapshot = cache.Snapshot(commit);
  const auto fetch_one = [&](const std::string& name) { return fetch({name}); };
  WEFT_ASSIGN_OR_RETURN(const FileNames weights,
                        WeightFiles(model.name, names, snapshot, fetch_one));
  // The revision goes on naming the last snapshot that can be served.
  if (options.skip_weights) return commit;

  const auto is_cached = [&](const std::string& name) {
    return cache.Find(commit, listing.at(name)).has_value();
  };
  if (options.check_settings && !std::ranges::all_of(weights, is_cached)) {
    int64_t weight_bytes = 0;
    for (const std::string& name : weights) weight_bytes += listing.at(name).size;
    WEFT_RETURN_IF_ERROR(options.check_settings(snapshot, weight_bytes));
  }
  WEFT_RETURN_IF_ERROR(fetch(weights));
  // A read-only cache that has the model is still good to serve from.
  if (const absl::Status status = cache.SetRevision(model.revision, commit); !status.ok()) {
    Warn(options, std::string(status.message()));
  }
  return commit;
}

absl::StatusOr<std::string> PullOrFallBack(const HubName& model, const Cache& cache,
                                           const HubOptions& options) {
  const absl::StatusOr<std::string> cached = cache.FindWholeCommit(model.revision);
  if (options.offline) {
    if (cached.ok()) return *cached;
    return absl::UnavailableError(absl::StrCat(
        "HF_HUB_OFFLINE is set, and ", options.cache.string(), " has no whole copy of ", model.name,
        "@", model.revision, ": ", cached.status().message()));
  }
  // With a copy at hand, a hub that is down is not worth waiting for.
  absl::StatusOr<std::string> commit =
      Pull(model, cache, cached.ok() ? 1 : options.max_attempts, options);
  const absl::Status& status = commit.status();
  if (cached.ok() && (absl::IsUnavailable(status) || absl::IsPermissionDenied(status) ||
                      absl::IsNotFound(status))) {
    Warn(options, absl::StrCat(status.message(), "; using the cached commit ", *cached));
    return *cached;
  }
  return commit;
}

}  // namespace
}  // namespace hub

absl::StatusOr<ResolvedModel> ResolveModel(std::string_view model, const HubOptions& options) {
  const std::string text(model);
  std::error_code error;
  const std::filesystem::file_status found = std::filesystem::status(text, error);
  if (is_directory(found)) return hub::LocalModel(text);
  if (exists(found)) {
    return absl::InvalidArgumentError(text + " is a file; give the folder that has config.json");
  }
  if (!status_known(found)) return absl::FailedPreconditionError(text + ": " + error.message());

  WEFT_ASSIGN_OR_RETURN(const hub::HubName parsed, hub::ParseHubName(text));
  const hub::Cache cache(options.cache, parsed.name);
  WEFT_ASSIGN_OR_RETURN(const std::string commit, hub::PullOrFallBack(parsed, cache, options));
  return ResolvedModel{.folder = cache.Snapshot(commit), .name = parsed.name, .commit = commit};
}

}  // namespace weft
